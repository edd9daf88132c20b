"""A convolution in any direction, as sums of products over linear indices."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, product
from math import gcd, prod

from tuner_service.compiler.emit.dense import forward_root
from tuner_service.compiler.root import Root, Window
from tuner_service.problem import Conv, Step, layouts
from tuner_service.problem.dtypes import accumulator
from tuner_service.problem.sizes import Size

from .indexing import ONE, Array, Form, Index, Sizes, View, extremes, tiles

PART = "S"
"""The loop, and the axis, over the parts of split-K."""
MOST_ELEMENTS = 2**31 - 2**20
"""Offsets have 32 bits."""
_COLUMNS = {"D": "P", "H": "Q", "W": "R"}


@dataclass(frozen=True)
class Product:
    """One implicit GEMM. Its loops are named as a root op's, and `PQR` are columns of a stride."""

    loops: Sizes
    indices: tuple[Index, ...]
    """Into the two operands and the result. An operand is zero outside its axes."""

    def sizes(self, names: str) -> Sizes:
        return {name: self.loops[name] for name in names}

    def size(self, names: str) -> int:
        return prod(self.sizes(names).values())

    def used_by(self, position: int) -> set[str]:
        return {name for form in self.indices[position].values() for name in form} - {ONE}


@dataclass(frozen=True)
class Output:
    """The result, and the tensors that the epilogue reads."""

    views: Sequence[View]
    steps: Sequence[Step]
    sum_type: str


@dataclass(frozen=True)
class Computation:
    arrays: tuple[Array, ...]
    """The two operands and the result."""
    products: tuple[Product, ...]
    """Together they write each element of the result once."""
    steps: tuple[Step, ...] = ()
    constant_filter: bool = False
    """Whether the second operand is constant, so that IREE runs its copies once, at load time."""
    input_steps: tuple[Step, ...] = ()
    """On the first operand. Their tensors follow the operands among a kernel's inputs."""

    @property
    def sum_type(self) -> str:
        return accumulator(self.arrays[0].dtype)

    @property
    def extras(self) -> list[Array]:
        return _tensors_of(self.steps, self.arrays[2])

    @property
    def input_extras(self) -> list[Array]:
        return _tensors_of(self.input_steps, self.arrays[0])

    @property
    def is_addressable(self) -> bool:
        """With the padding, since the parts of an offset are widened before they are added."""
        ends = (extremes(self.view(p, i).offset, p.loops) for p in self.products for i in range(3))
        return all(max(most, 0) - min(least, 0) < MOST_ELEMENTS for least, most in ends)

    @property
    def is_depthwise(self) -> bool:
        """Only taps are summed over."""
        first = self.products[0]
        summed = first.used_by(0) - first.used_by(2)
        channels = "".join(summed - set("dhw"))
        return first.loops["G"] > 1 and "w" in summed and first.size(channels) == 1

    def copies(self, staged: "Computation") -> list[tuple[Array, Array]]:
        """The operands that each call must copy for `staged`, and what they become."""
        timed = zip(self.arrays[: 1 if self.constant_filter else 2], staged.arrays, strict=False)
        return [(old, new) for old, new in timed if old is not new]

    def view(self, each: Product, position: int) -> View:
        return self.arrays[position].view(each.indices[position], each.loops)

    def input_views(self, each: Product) -> list[View]:
        """Of the input steps' tensors. They are read only where the operand is in bounds."""
        views = (array.view(each.indices[0], each.loops) for array in self.input_extras)
        return [replace(view, bounds=()) for view in views]

    def output(self, index: Index, loops: Sizes) -> Output:
        views = [array.view(index, loops) for array in (self.arrays[2], *self.extras)]
        return Output(views, self.steps, self.sum_type)

    def with_array(self, position: int, array: Array) -> "Computation":
        arrays = tuple(array if i == position else old for i, old in enumerate(self.arrays))
        return replace(self, arrays=arrays)

    def with_loop(self, name: str, size: int) -> "Computation":
        products = (replace(each, loops=each.loops | {name: size}) for each in self.products)
        return replace(self, products=tuple(products))

    def into_parts(self, axes: Sizes, count: int) -> "Computation":
        """For split-K: each part goes to an array with these axes, with no epilogue."""
        products = (
            Product(each.loops, (*each.indices[:2], each.indices[2] | {PART: {PART: 1}}))
            for each in self.products
        )
        parts = Array({PART: count} | axes, self.sum_type)
        split = replace(self, arrays=(*self.arrays[:2], parts), products=tuple(products), steps=())
        return split.with_loop(PART, count)


def _tensors_of(steps: Sequence[Step], array: Array) -> list[Array]:
    channels = "G" + layouts.channel_axis("".join(array.axes))
    kinds = {"full": array.axes, "channel": channels, "image": "N" + channels}
    axes = (kinds[step.tensor] for step in steps if step.tensor)
    return [Array({axis: array.axes[axis] for axis in each}, array.dtype) for each in axes]


def of_root(root: Root) -> Computation:
    arrays = _arrays(root, (*root.dtypes, root.accumulator), "xwy")
    return Computation(arrays, (_sliding(root, "xwy"),))


def of_problem(conv: Conv) -> Computation:
    """From the second operand after its elementwise ops, to the final result."""
    forward = forward_root(conv, conv.input_size)
    roles = "".join(operand.role for operand in conv.operands)
    arrays = _arrays(forward, [operand.dtype for operand in conv.operands], roles)
    products = _phases(forward) if conv.direction == "dgrad" else [_sliding(forward, roles)]
    return Computation(arrays, tuple(products), conv.epilogue, 1 in conv.constants, conv.input_ops)


def _arrays(root: Root, dtypes: Sequence[str], roles: str) -> tuple[Array, ...]:
    shared, windows = _channels(root), root.spatial.items()
    sizes = {
        "x": {"C": root.inputs} | {axis: each.size for axis, each in windows},
        "w": {axis: each.kernel for axis, each in windows},
        "y": {"C": root.outputs} | {axis: each.output for axis, each in windows},
    }
    orders = dict(zip("xwy", map(layouts.with_group, root.given_layouts), strict=True))
    return tuple(
        Array({axis: (shared | sizes[role])[axis] for axis in orders[role]}, dtype)
        for role, dtype in zip(roles, dtypes, strict=True)
    )


def _channels(root: Root) -> Sizes:
    return {"N": root.batch, "G": root.groups, "O": root.outputs, "I": root.inputs}


def _plain_indices() -> dict[str, Index]:
    loops = {"x": ("NGC", "NGI"), "w": ("GOI", "GOI"), "y": ("NGC", "NGO")}
    return {role: {a: {n: 1} for a, n in zip(*each, strict=True)} for role, each in loops.items()}


def _sliding(root: Root, roles: str) -> Product:
    loops, indices = _channels(root), _plain_indices()
    for axis, window in root.spatial.items():
        tap = axis.lower()
        loops |= {axis: window.output, tap: window.kernel}
        indices["x"][axis] = {axis: window.stride, tap: window.dilation, ONE: -window.pad_left}
        indices["w"][axis], indices["y"][axis] = {tap: 1}, {axis: 1}
    return Product(loops, tuple(indices[role] for role in roles))


def _phases(forward: Root) -> list[Product]:
    """A data gradient, indexed in place: no filter is flipped, and no result interleaved."""
    found = []
    for chosen in product(*(_columns(*each) for each in forward.spatial.items())):
        loops, indices = _channels(forward), _plain_indices()
        for axis, (sizes, forms) in zip(forward.spatial, chosen, strict=True):
            loops |= sizes
            for role, form in forms.items():
                indices[role][axis] = form
        found.append(Product(loops, tuple(indices[role] for role in "ywx")))
    # The longest reductions start first.
    return sorted(found, key=lambda each: -each.size("".join(forward.spatial).lower()))


def _columns(axis: str, window: Window) -> Iterator[tuple[Sizes, dict[str, Form]]]:
    """In rows of `stride` positions, a column of dx meets only every few taps, or none.

    Neighbours that read the same positions of dy are computed together, like further channels.
    """
    stride, dilation, tap, column = window.stride, window.dilation, axis.lower(), _COLUMNS[axis]
    common = gcd(stride, dilation)

    def meets(at: int) -> tuple[int, int, int]:
        """How many taps, the first one's distance from the column, and its position in dy."""
        reach = at + window.pad_left
        taps = [r for r in range(window.kernel) if (reach - r * dilation) % stride == 0]
        if not taps:
            return 0, 0, 0
        return len(taps), taps[0] - at, (reach - taps[0] * dilation) // stride

    for (taps, distance, row), members in groupby(
        range(stride if isinstance(window.size, Size) else min(stride, window.size)), meets
    ):
        first, *others = members
        sizes = {axis: tiles(window.size - first, stride), tap: taps, column: 1 + len(others)}
        forms = {
            "x": {axis: stride, column: 1, ONE: first},
            "w": {tap: stride // common, column: 1, ONE: first + distance},
            "y": {axis: 1, tap: -dilation // common, ONE: row},
        }
        yield sizes, forms
