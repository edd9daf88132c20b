"""Transform-dialect matchers, which fail unless the IR is exactly what an entry assumes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Literal

from tuner_service.problem.dtypes import accumulator

from .emit.forward import multiply_add
from .emit.tensors import Tensor, TensorWriter
from .root import Root
from .text import Writer, commas, literal, shaped

Kind = Literal["convolution", "contraction"]
OP = "!transform.any_op"
ANY = "!transform.any_param"
PARAM = "!transform.param<i64>"
VALUE = "!transform.any_value"
ROLES: dict[Kind, tuple[str, ...]] = {
    "convolution": (
        "batch",
        "output_image",
        "output_channel",
        "filter_loop",
        "input_channel",
        "depth",
    ),
    "contraction": ("batch", "m", "n", "k"),
}


def linalg_op(
    kind: Kind, dtypes: Sequence[str], maps: Sequence[str], sizes: Mapping[str, list[int]]
) -> str:
    """IREE's convolution matcher ignores the body, and its contraction matcher the casts."""
    types = (*dtypes[:2], accumulator(dtypes[0]))
    body = same_body(types, lambda out, x, w, total: multiply_add(out, dtypes[:2], x, w, total))
    return loops(kind, dtypes, maps, sizes) + body


def loops(
    kind: Kind, dtypes: Sequence[str], maps: Sequence[str], sizes: Mapping[str, list[int]]
) -> str:
    # The maps already hold the strides and dilations.
    results = ROLES[kind] + (("strides", "dilations") if kind == "convolution" else ())
    lines = [
        f"{commas(f'%{name}' for name in results)} = transform.iree.match.{kind} %op,",
        f"  lhs_type = {dtypes[0]}, rhs_type = {dtypes[1]}, output_type = {dtypes[2]},",
        f"  indexing_maps = [{commas(maps)}] : {OP} -> {PARAM}",
        *(f"transform.iree.match.dims_equal %{r}, {each} : {PARAM}" for r, each in sizes.items()),
    ]
    return "\n".join(lines) + "\n"


def same_body(dtypes: Sequence[str], body: Callable[[Writer, str, str, str], str]) -> str:
    """`body` writes the op's body, from an element of each of its three operands."""
    out = TensorWriter()
    x, w, y = (Tensor(f"%{name}", (), dtype) for name, dtype in zip("xwy", dtypes, strict=True))
    with out.region(f"transform.iree.match.regions %op : {OP}"):
        out.line(f"^bb0({commas(f'{each.name}: {each.type}' for each in (x, w, y))}):")
        out.map([(x, []), (w, [])], y, partial(body, out))
    return out.text


def root_op(root: Root) -> str:
    """The op as it is emitted, before unit axes are folded: what preprocessing sees."""
    dtypes = (*root.dtypes, root.accumulator)
    # An unpadded input is matched whole. A padded one may reach further than the op reads.
    whole = (1, 2) if root.is_padded else (1, 2, 0)
    # The types go first, since they reject most other ops cheaply.
    types = "".join(operand_type("%op", i, root.shapes[i], dtypes[i]) for i in whole)
    return types + linalg_op("convolution", dtypes, root.maps, {})


def operand_type(op: str, position: int, shape: Sequence[int], dtype: str) -> str:
    """The cast alone would let a dynamic size pass for ours, so each size is bounded too."""
    value = f"{op}_operand{position}"
    bounds = "".join(
        f"transform.iree.match.dim_bounds {value}[{axis}], umin = {size}, umax = {size} : {VALUE}\n"
        for axis, size in enumerate(shape)
    )
    return (
        f"{value} = transform.get_operand {op}[{position}] : ({OP}) -> {VALUE}\n"
        f"transform.iree.match.cast_compatible_type {value} = {shaped('tensor', shape, dtype)}"
        f" : {VALUE}\n{bounds}"
    )


class Matcher(Writer):
    """Writes transform ops. Each method takes and returns handles, and fails on a mismatch."""

    @contextmanager
    def attempt(self, handle: str, name: str) -> Iterator[None]:
        """A block whose failure is suppressed. Inside it, `handle` is called `name`."""
        with self.region(f"transform.sequence {handle} : {OP} failures(suppress)"):
            tried = self.name()
            self.line(f"^bb0({tried}: {OP}):")
            with self.region(f"transform.sequence {tried} : {OP} failures(propagate)"):
                self.line(f"^bb0({name}: {OP}):")
                yield

    @contextmanager
    def each(self, handle: str, name: str) -> Iterator[None]:
        """An attempt for each of the ops."""
        with self.region(f"transform.foreach {handle} : {OP}"):
            one = self.name()
            self.line(f"^bb0({one}: {OP}):")
            with self.attempt(one, name):
                yield

    def count(self, handle: str, relation: str, number: int) -> None:
        found = self.op(f"transform.num_associations {handle} : ({OP}) -> {PARAM}")
        wanted = self.op(f"transform.param.constant {number} : i64 -> {PARAM}")
        self.line(f"transform.match.param.cmpi {relation} {found}, {wanted} : {PARAM}")

    def within(self, op: str, name: str, attributes: str = "") -> str:
        """The ops of that name nested in `op`, or `op` itself."""
        having = attributes and f"attributes {{{attributes}}} "
        query = f'transform.structured.match ops{{["{name}"]}} {having}in {op}'
        return self.op(f"{query} : ({OP}) -> {OP}")

    def is_a(self, op: str, name: str, attributes: str = "") -> str:
        self.line(f'transform.match.operation_name {op} ["{name}"] : {OP}')
        if attributes:
            # The search is recursive, so first make sure that no nested op has the same name.
            self.count(self.within(op, name), "eq", 1)
            self.count(self.within(op, name, attributes), "eq", 1)
        return op

    def operand(self, op: str, position: int) -> str:
        return self.op(f"transform.get_operand {op}[{position}] : ({OP}) -> {VALUE}")

    def producer(self, op: str, position: int, name: str, attributes: str = "") -> str:
        found = self.op(f"transform.get_producer_of_operand {op}[{position}] : ({OP}) -> {OP}")
        return self.is_a(found, name, attributes)

    def users(self, op: str) -> str:
        return self.op(f"transform.get_consumers_of_result {op}[0] : ({OP}) -> {OP}")

    def input(self, op: str, root: Root) -> str:
        """The input of `op`, which is `root`, before its padding."""
        if not root.is_padded:
            return self.operand(op, 0)
        if "GC" in (layout := root.layouts[0]):
            axes = [[i, i + 1] if a == "G" else [i] for i, a in enumerate(layout) if a != "C"]
            op = self.producer(op, 0, "tensor.expand_shape", f"reassociation = {axes}")
        sizes, low, _ = zip(*root.source, strict=True)
        return self.unpadded(op, sizes, root.dtypes[0], f"array<i64: {commas(low)}>", 0)

    def unpadded(self, op: str, shape: Sequence[int], dtype: str, low: object, value: int) -> str:
        """The high padding needs no check: a valid op reads nothing past its operand's end."""
        pad = self.producer(op, 0, "tensor.pad", f"static_low = {low}")
        self.lines(operand_type(pad, 0, shape, dtype))
        self.count(end := self.within(pad, "tensor.yield"), "eq", 1)
        self.producer(end, 0, "arith.constant", f"value = {literal(value, dtype)} : {dtype}")
        return self.operand(pad, 0)
