"""One ONNX convolution node as a problem."""

from collections.abc import Mapping

from onnx import AttributeProto, NodeProto, TensorProto

from tuner_service.errors import InputError
from tuner_service.problem import Conv
from tuner_service.problem.parse import parse_problem

from .. import geometry
from ..geometry import Fields
from .shapes import Dim, Tensor

_DTYPES = {
    TensorProto.FLOAT: "f32",
    TensorProto.FLOAT16: "f16",
    TensorProto.BFLOAT16: "bf16",
    TensorProto.INT8: "i8",
    TensorProto.UINT8: "u8",
}
WEIGHT = {"Conv": 1, "ConvTranspose": 1, "ConvInteger": 1, "QLinearConv": 3}
"""Its place among the inputs."""
_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


class _Attributes:
    def __init__(self, node: NodeProto) -> None:
        self._given = {attribute.name: attribute for attribute in node.attribute}
        self.groups = self._given["group"].i if "group" in self._given else 1
        text = self._given.get("auto_pad", AttributeProto()).s.decode(errors="replace")
        self.auto_pad = text or "NOTSET"
        if self.auto_pad not in _AUTO_PADS:
            raise InputError(f"auto_pad {text!r} is not supported; use {', '.join(_AUTO_PADS)}")

    def ints(self, name: str, count: int = 0, default: int = 0) -> list[int]:
        attribute = self._given.get(name, AttributeProto(type=AttributeProto.INTS))
        if attribute.type != AttributeProto.INTS:
            raise InputError(f"{name} must be a list of integers")
        values = list(attribute.ints) or [default] * count
        if count and len(values) != count:
            raise InputError(f"{name} has {len(values)} entries, and needs {count}")
        return values


def problem(
    node: NodeProto, tensors: Mapping[str, Tensor], unbound: list[str], more: Fields | None = None
) -> Conv:
    """`unbound` are the symbolic sizes of the model's inputs that have no value."""
    _check_operation(node)
    attributes = _Attributes(node)
    names = node.input[0], node.input[WEIGHT[node.op_type]]
    (x_type, x_dims), (w_type, w_dims) = (tensors.get(name, (0, None)) for name in names)
    batch, channels, *size = _static(node.input[0], x_dims, unbound)
    w = _weight(names[1], w_dims, attributes.ints("kernel_shape"), unbound)
    if len(w) != len(size) + 2:
        raise InputError(f"the input has {len(size) + 2} axes and the weight {len(w)}")
    transposed, groups, rank = node.op_type == "ConvTranspose", attributes.groups, len(size)
    if channels != (taken := w[0] if transposed else w[1] * groups):
        raise InputError(f"the input has {channels} channels, but weight and group take {taken}")
    pads = attributes.ints("pads", 2 * rank)
    if attributes.auto_pad != "NOTSET":
        pads = [0] * 2 * rank
    fields: Fields = {
        "name": node.name[:500] or None,
        "dtype": _dtype(x_type),
        "filter_dtype": _dtype(w_type),
        "batch": batch,
        "in_channels": channels,
        "out_channels": w[1] * groups if transposed else w[0],
        "groups": groups,
        "input_size": size,
        "kernel_size": w[2:],
        "stride": attributes.ints("strides", rank, 1),
        "dilation": attributes.ints("dilations", rank, 1),
        "pad_left": pads[:rank],
        "pad_right": pads[rank:],
        **(more or {}),
    }
    if transposed:
        return parse_problem(_transposed(fields, attributes))
    if attributes.auto_pad.startswith("SAME"):
        upper = attributes.auto_pad == "SAME_UPPER"
        fields |= geometry.split_padding(geometry.same_padding(fields), extra_right=upper)
    return parse_problem(fields)


def _check_operation(node: NodeProto) -> None:
    standard = node.domain in ("", "ai.onnx")
    if not standard or node.op_type not in WEIGHT:
        name = node.op_type if standard else f"{node.domain}.{node.op_type}"
        raise InputError(f"unsupported operation {name}")
    if len(node.input) <= WEIGHT[node.op_type]:
        raise InputError("needs an input and a weight")


def _transposed(fields: Fields, attributes: _Attributes) -> Fields:
    rank = len(fields["input_size"])
    extra, size = attributes.ints("output_padding", rank), attributes.ints("output_shape")
    if len(size) == rank + 2:
        size = size[2:]
    if not size and attributes.auto_pad.startswith("SAME"):
        # As ONNX Runtime has it: a filter that is shorter than the stride adds no zeros at the end.
        whole = geometry.transposed_size(fields, extra)
        size = list(map(min, geometry.same_transposed_size(fields), whole))
    if not size:
        return geometry.undone(fields, geometry.transposed_size(fields, extra))
    upper = attributes.auto_pad == "SAME_UPPER"
    return geometry.undone(
        fields | geometry.padding_for(fields, extra, size, extra_right=upper), size
    )


def _weight(name: str, dims: list[Dim] | None, kernel: list[int], unbound: list[str]) -> list[int]:
    if dims and kernel:
        own = dims[2:]
        if len(own) != len(kernel) or any(
            isinstance(a, int) and a != b for a, b in zip(own, kernel, strict=True)
        ):
            raise InputError(f"kernel_shape {kernel} disagrees with the weight's {own}")
        dims = [*dims[:2], *kernel]
    if dims and not all(isinstance(size, int) for size in dims[2:]):
        raise InputError(f"a symbolic kernel size cannot be tuned: the weight is {dims}")
    return _static(name, dims, unbound)


def _static(name: str, dims: list[Dim] | None, unbound: list[str]) -> list[int]:
    sizes = [size for size in dims or () if isinstance(size, int)]
    if dims is None or len(sizes) < len(dims):
        if unbound:
            options = " ".join(f"--dim {symbol}=SIZE" for symbol in unbound)
            raise InputError(f"{name} has a symbolic size: give {options}")
        raise InputError(f"the shape of {name} cannot be worked out from the model's inputs")
    if not 3 <= len(sizes) <= 5:
        raise InputError(f"{name} has {len(sizes)} axes; 1 to 3 spatial axes are supported")
    return sizes


def _dtype(code: int) -> str:
    if code not in _DTYPES:
        name = TensorProto.DataType.Name(code) if code in TensorProto.DataType.values() else code
        raise InputError(f"element type {str(name).lower()} is not supported")
    return _DTYPES[code]  # type: ignore[index]
