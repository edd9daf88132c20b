"""Split-K: IREE cuts the reduction of an op that is marked for it, and adds up the parts in f32.

The mark is lost when IREE folds an op's unit loops, so the op is replaced by one that has none.
"""

from collections.abc import Sequence
from math import gcd, isqrt, log, prod

from tuner_service.compiler import matchers
from tuner_service.compiler.dispatches import Dispatch, find_dispatches
from tuner_service.compiler.emit.forward import multiply_add
from tuner_service.compiler.emit.tensors import Tensor, TensorWriter
from tuner_service.compiler.inject import CALL, Site, rewrite
from tuner_service.compiler.root import REDUCTIONS, Index, Root
from tuner_service.compiler.text import MARKER, affine_map, commas
from tuner_service.errors import InputError
from tuner_service.records import Entry, Target

_WANTED = (2, 4, 16, 64, 256)
_MIN_DEPTH = 16
_MAX_PARTIAL_SUMS = 2**26


def choose_splits(root: Root, pinned: int | None) -> list[int]:
    """Parts are equal, since IREE gives unequal ones a dynamic shape and no matrix unit."""
    sizes = [size for loop, size in root.loops.items() if loop in REDUCTIONS]
    depth, sums = prod(sizes), prod(root.shapes[2])
    small = [each for each in range(1, isqrt(depth) + 1) if depth % each == 0]
    possible = sorted({*small, *(depth // each for each in small)} - {depth} | {1})
    possible = possible if sums > 1 else [1]
    if pinned is None:
        most = min(depth // _MIN_DEPTH, _MAX_PARTIAL_SUMS // sums)
        useful = [each for each in possible if each <= max(most, 1) and _gapless(sizes, each)]
        return sorted({1, *(_by_distance(useful, wanted)[0] for wanted in _WANTED)})
    if pinned not in possible:
        raise InputError(
            f"split_k: a reduction of {depth} steps cannot be cut into {pinned} equal parts; "
            f"the nearest that can be used: {commas(sorted(_by_distance(possible, pinned)[:8]))}"
        )
    return [pinned]


def _gapless(sizes: Sequence[int], parts: int) -> bool:
    """A loop is cut only once those outside it are used up. Implicit GEMM needs that."""
    for size in sizes:
        if parts % size:
            return size % parts == 0
        parts //= size
    return True


def _by_distance(values: Sequence[int], wanted: int) -> list[int]:
    return sorted(values, key=lambda value: abs(log(value) - log(wanted)))


def split_entry(root: Root, parts: int) -> Entry:
    matcher = matchers.root_op(root)
    if root.is_padded:
        matcher += matchers.operand_type("%op", 0, root.shapes[0], root.dtypes[0])
    signature = f"{commas(root.maps)} {commas(map(list, root.shapes))} {commas(root.dtypes)}"
    function = _function(f"private @{CALL}", root, parts, MARKER)
    return rewrite(
        signature, matcher, lambda out: Site([out.operand("%op", i) for i in range(3)]), function, 0
    )


def split_dispatches(
    roots: Sequence[Root], splits: Sequence[int], target: Target
) -> dict[int, list[Dispatch]]:
    """The ops that each split makes of the roots, all from one compile."""
    functions = [
        _function(f"public @split_{parts}_{i}", root, parts, None)
        for parts in splits
        for i, root in enumerate(roots)
    ]
    found: dict[int, list[Dispatch]] = {parts: [] for parts in splits}
    for dispatch in find_dispatches("".join(functions), target) if functions else ():
        name = dispatch.ancestor("func.func").attributes["sym_name"].value
        found[int(name.split("_")[1])].append(dispatch)
    return found


def _function(name: str, root: Root, parts: int, marker: str | None) -> str:
    """With a marker it takes the op's three operands. Without, it starts from zeros."""
    out, loops = TensorWriter(), {loop: size for loop, size in root.loops.items() if size > 1}
    dtypes = (*root.dtypes, root.accumulator)
    given = list(map(Tensor, ("%x", "%w", "%y"), root.shapes, dtypes))
    arguments = commas(f"{each.name}: {each.type}" for each in given[: 3 if marker else 2])
    with out.region(f"util.func {name}({arguments}) -> {given[2].type}"):
        if not marker:
            given[2] = out.zeros(given[2].shape, root.accumulator)
        folded = [_fold(out, *each, loops) for each in zip(given, root.indices, strict=True)]
        (x, w, y), maps = zip(*folded, strict=True)
        tiles = []
        for size in (size for loop, size in loops.items() if loop in REDUCTIONS):
            tiles.append(f"{size // gcd(size, parts)} : index")
            parts //= gcd(size, parts)
        marks = commas([f"iree_linalg_ext.split_reduction = [{commas(tiles)}]", marker or "probe"])
        sums = out.generic(
            [x, w],
            y,
            maps,
            [loop in REDUCTIONS for loop in loops],
            lambda *items: multiply_add(out, root.dtypes, *items),
            marks,
        )
        out.line(f"util.return {out.reshape(sums, given[2].shape).name} : {given[2].type}")
    return out.text


def _fold(
    out: TensorWriter, tensor: Tensor, indices: Sequence[Index], loops: dict[str, int]
) -> tuple[Tensor, str]:
    """An operand without unit axes, and its map. An axis that one loop strides is sliced."""
    dims = {loop: f"d{i}" for i, loop in enumerate(loops)}
    sizes, strides, results = [], [], []
    for size, index in zip(tensor.shape, indices, strict=True):
        steps = {loop: step for loop, step in index.items() if loop in loops}
        window = len(steps) > 1
        sizes.append(size if window else prod(map(loops.__getitem__, steps)))
        strides.append(1 if window else prod(steps.values()))
        if steps:
            results.append(
                " + ".join(f"{dims[k]} * {s if window else 1}" for k, s in steps.items())
            )
    if tuple(sizes) != tensor.shape:
        box = f"{[0] * len(sizes)} {sizes} {strides}"
        text = f"tensor.extract_slice {tensor.name}{box} : {tensor.type} to"
        tensor = out.tensor(text, sizes, tensor.dtype)
    return out.reshape(tensor, [s for s in sizes if s > 1]), affine_map(len(dims), results)
