"""Transform ops that accept `%op` only if it is one particular linalg op."""

from collections.abc import Mapping, Sequence
from typing import Literal

from tuner_service.problem.dtypes import accumulator

from .emit.forward import multiply_add
from .emit.tensors import Tensor, TensorWriter
from .root import Root
from .spec import OP
from .text import commas, shaped

Kind = Literal["convolution", "contraction"]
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
    # The maps already hold the strides and dilations.
    results = ROLES[kind] + (("strides", "dilations") if kind == "convolution" else ())
    lines = [
        f"{commas(f'%{name}' for name in results)} = transform.iree.match.{kind} %op,",
        f"  lhs_type = {dtypes[0]}, rhs_type = {dtypes[1]}, output_type = {dtypes[2]},",
        f"  indexing_maps = [{commas(maps)}] : {OP} -> {PARAM}",
        *(f"transform.iree.match.dims_equal %{r}, {each} : {PARAM}" for r, each in sizes.items()),
    ]
    return "\n".join(lines) + "\n"


def multiplies_and_adds(dtypes: Sequence[str]) -> str:
    """IREE's convolution matcher ignores the body, so it takes a dilation or a pooling too."""
    out = TensorWriter()
    types = (*dtypes, accumulator(dtypes[0]))
    x, w, y = (Tensor(f"%{name}", (), dtype) for name, dtype in zip("xwy", types, strict=True))
    with out.region(f"transform.iree.match.regions %op : {OP}"):
        out.line(f"^bb0({commas(f'{each.name}: {each.type}' for each in (x, w, y))}):")
        out.map([(x, []), (w, [])], y, lambda *items: multiply_add(out, dtypes, *items))
    return out.text


def root_op(root: Root) -> str:
    """The op as it is emitted, before unit axes are folded: what preprocessing sees."""
    dtypes = (*root.dtypes, root.accumulator)
    lines = [linalg_op("convolution", dtypes, root.maps, {}), multiplies_and_adds(root.dtypes)]
    # An unpadded input is matched whole. A padded one may reach further than the op reads.
    for i in (1, 2) if root.is_padded else (0, 1, 2):
        lines.append(operand_type("%op", i, root.shapes[i], dtypes[i]))
    return "".join(lines)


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
