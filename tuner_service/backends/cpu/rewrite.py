"""A preprocessing entry that replaces one root op, and its padding, with generated dispatches."""

from math import prod

from tuner_service.compiler import matchers
from tuner_service.compiler.emit.tensors import Tensor, TensorWriter
from tuner_service.compiler.matchers import PARAM, VALUE
from tuner_service.compiler.root import Root
from tuner_service.compiler.spec import MARKER, OP
from tuner_service.compiler.text import Writer, arithmetic, commas, literal
from tuner_service.records import Entry

from .copies import copy_kernel
from .kernel import Tiling, multiply_kernel
from .plan import Copy
from .transforms import transform_kernel
from .vector_ir import VectorWriter
from .winograd import Transform


def rewrite_entry(root: Root, tiling: Tiling) -> Entry:
    replacement = _Replacement(root, tiling)
    definitions = replacement.function() + _executable(replacement.kernels)
    return Entry(
        "preprocessing", root.signature, matchers.root_op(root), _action(root), definitions
    )


class _Replacement(TensorWriter):
    """Ordinary ops follow the kernel where they can, so that IREE fuses an epilogue into them."""

    def __init__(self, root: Root, tiling: Tiling) -> None:
        super().__init__()
        self._root, self._tiling = root, tiling
        self.kernels: dict[str, VectorWriter] = {}

    def function(self) -> str:
        root, wide = self._root, self._root.accumulator
        x = Tensor("%x", tuple(size for size, _, _ in root.source), root.dtypes[0])
        w = Tensor("%w", root.shapes[1], root.dtypes[1])
        start = Tensor("%start", root.shapes[2], wide)
        arguments = commas(f"{each.name}: {each.type}" for each in (x, w, start))
        with self.region(f"util.func private @{MARKER}_call({arguments}) -> {start.type}"):
            sums, axes = self._sums(x, w), range(len(start.shape))
            result = self.map(
                [(sums, axes), (start, axes)], self.empty(start.shape, wide), self._add
            )
            self.line(f"util.return {result.name} : {start.type}")
        return self.text

    def _add(self, one: str, other: str, *_: str) -> str:
        wide = self._root.accumulator
        # The flag lets a start of zeros fold away.
        flag = " fastmath<nsz>" if wide == "f32" else ""
        return self.op(f"{arithmetic('add', wide)} {one}, {other}{flag} : {wide}")

    def _sums(self, x: Tensor, w: Tensor) -> Tensor:
        tiling, shape = self._tiling, self._root.shapes[2]
        x_copy, w_copy, y_copy = tiling.plan.copies
        inputs = [
            self._copy(name, copy, tensor, (copy.size,)) if copy else tensor
            for name, copy, tensor in (("stage_input", x_copy, x), ("stage_filter", w_copy, w))
        ]
        if transforms := tiling.plan.transforms:
            *forward, back = transforms
            pairs = zip(("transform_input", "transform_filter"), forward, inputs, strict=True)
            inputs = [self._transform(name, each, t, each.sizes[1:]) for name, each, t in pairs]
            products = self._multiply(inputs, back.sizes[:1])
            sums = self._transform("transform_output", back, products, shape)
        else:
            sums = self._multiply(inputs, shape)
        return self._copy("unstage_output", y_copy, sums, shape) if y_copy else sums

    def _multiply(self, inputs: list[Tensor], shape: tuple[int, ...]) -> Tensor:
        tiling, wide = self._tiling, self._root.accumulator
        sizes = [prod(inputs[0].shape), prod(inputs[1].shape), prod(shape)]
        kernel = multiply_kernel(tiling, sizes, wide)
        if tiling.split_k == 1:
            return self._dispatch("multiply", kernel, inputs, shape)
        parts = self._dispatch("multiply", kernel, inputs, (tiling.split_k, sizes[2]))
        total = self.map([(parts, [1, 0])], self.zeros(sizes[2:], wide), self._add, 1)
        return self.reshape(total, shape)

    def _copy(self, name: str, copy: Copy, source: Tensor, shape: tuple[int, ...]) -> Tensor:
        kernel = copy_kernel(copy, self._tiling.lanes, self._movers)
        return self._dispatch(name, kernel, [source], shape)

    def _transform(
        self, name: str, transform: Transform, source: Tensor, shape: tuple[int, ...]
    ) -> Tensor:
        kernel = transform_kernel(transform, self._tiling.lanes, self._movers)
        return self._dispatch(name, kernel, [source], shape)

    @property
    def _movers(self) -> int:
        """The most workgroups of a dispatch beside the kernel."""
        return 1 if self._tiling.threads == 1 else 2 * self._tiling.threads

    def _dispatch(
        self, name: str, kernel: VectorWriter, inputs: list[Tensor], shape: tuple[int, ...]
    ) -> Tensor:
        self.kernels[name] = kernel
        names, types = commas(t.name for t in inputs), commas(t.type for t in inputs)
        text = f"flow.dispatch @{MARKER}::@{MARKER}_{name}({names}) : ({types}) ->"
        return self.tensor(text, shape, self._root.accumulator)


def _executable(kernels: dict[str, VectorWriter]) -> str:
    out = Writer()
    with out.region(f"stream.executable private @{MARKER}"):
        for name, kernel in kernels.items():
            export = f"stream.executable.export public @{MARKER}_{name}"
            with out.region(f"{export} workgroups() -> (index, index, index)"):
                count, one = out.constant(kernel.workgroups, "index"), out.constant(1, "index")
                out.line(f"stream.return {count}, {one}, {one} : index, index, index")
        with out.region("builtin.module"):
            for name, kernel in kernels.items():
                out.lines(kernel.function(f"{MARKER}_{name}"))
    return out.text


def _action(root: Root) -> str:
    out = Writer()
    # An op whose padding differs ends its inner sequence, and the outer one goes on.
    with out.region(f"transform.foreach %ops : {OP}"):
        out.line(f"^bb0(%each: {OP}):")
        with out.region(f"transform.sequence %each : {OP} failures(suppress)"):
            out.line(f"^bb0(%tried: {OP}):")
            with out.region(f"transform.sequence %tried : {OP} failures(propagate)"):
                out.line(f"^bb0(%op: {OP}):")
                _replace(out, _padding(out, root) if root.is_padded else "%op")
    return out.text


def _padding(out: Writer, root: Root) -> str:
    """The op that pads the input with zeros, just as the root's does."""

    def producer(op: str) -> str:
        return out.op(f"transform.get_producer_of_operand {op}[0] : ({OP}) -> {OP}")

    def only(name: str, within: str, attributes: str = "") -> str:
        query = f'transform.structured.match ops{{["{name}"]}} {attributes}in {within}'
        found = out.op(f"{query} : ({OP}) -> {OP}")
        count = out.op(f"transform.num_associations {found} : ({OP}) -> {PARAM}")
        out.line(f"transform.match.param.cmpi eq {count}, {one} : {PARAM}")
        return found

    one = out.op(f"transform.param.constant 1 : i64 -> {PARAM}")
    sizes, low, _ = zip(*root.source, strict=True)
    feeder, dtype = producer("%op"), root.dtypes[0]
    if root.splits_groups:
        feeder = producer(only("tensor.expand_shape", feeder))
    out.line(f'transform.match.operation_name {feeder} ["tensor.pad"] : {OP}')
    pad = only("tensor.pad", feeder, f"attributes {{static_low = array<i64: {commas(low)}>}} ")
    out.lines(matchers.operand_type(pad, 0, sizes, dtype))
    zero = f"attributes {{value = {literal(0, dtype)} : {dtype}}} "
    only("arith.constant", producer(only("tensor.yield", pad)), zero)
    return pad


def _replace(out: Writer, reader: str) -> None:
    """`reader` is the op whose first operand is the unpadded input."""
    values = [
        out.op(f"transform.get_operand {op}[{i}] : ({OP}) -> {VALUE}")
        for op, i in ((reader, 0), ("%op", 1), ("%op", 2))
    ]
    arguments = out.op(f"transform.merge_handles {commas(values)} : {VALUE}")
    result = out.op(f"transform.get_result %op[all] : ({OP}) -> {VALUE}")
    table = out.op(f"transform.util.get_nearest_symbol_table %op : ({OP}) -> {OP}")
    for symbol in (MARKER, f"{MARKER}_call"):
        text = f"transform.util.import_symbol @{symbol} into {table} if undefined"
        function = out.op(f"{text} : ({OP}) -> {OP}")
    call = f"transform.util.cast_and_call inline_call {function}({arguments}) -> {result} after %op"
    with out.region(call, f": ({OP}, {VALUE}, {VALUE}, {OP}) -> ()"):
        out.line("transform.type_conversion.tensor.cast_shape_dynamic_dims")
