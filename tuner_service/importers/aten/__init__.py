"""IREE Turbine's `aten::` lines: an operation, then four lists from PyTorch's profiler.

They give each argument's sizes, type, strides, and its value where it is not a tensor.
"""

import re
from dataclasses import dataclass

from tuner_service.errors import InputError
from tuner_service.problem.layouts import spatial_axes
from tuner_service.problem.parse import parse_problem

from .. import geometry
from ..collector import OtherOperationError, Warn
from ..geometry import Fields
from ..reading import Item

_GENERAL = "stride padding dilation transposed output_padding groups"
# By the operation's name, its first arguments. Those after them say how to run it.
_ARGUMENTS = {
    r"conv[123]d": "x w bias stride padding dilation groups",
    r"conv_transpose[123]d": "x w bias stride padding output_padding groups dilation",
    r"_?convolution(_overrideable)?": f"x w bias {_GENERAL}",
    r"convolution_backward": f"y x w bias_sizes {_GENERAL} mask",
    r"cudnn_convolution": "x w padding stride dilation groups",
    r"cudnn_convolution_transpose": "x w padding output_padding stride dilation groups",
    r"(miopen|miopen_depthwise|mkldnn)_convolution": "x w bias padding stride dilation groups",
    r"miopen_convolution_transpose": "x w bias padding output_padding stride dilation groups",
}
_DTYPES = {"float": "f32", "c10::Half": "f16", "c10::BFloat16": "bf16"}


@dataclass(frozen=True)
class _Argument:
    sizes: list[int]
    dtype: str
    strides: list[int]
    value: str

    def follows(self, order: list[int]) -> bool:
        """Whether the axes can lie in this order. One of size 1 can lie anywhere."""
        strides = [self.strides[axis] for axis in order if self.sizes[axis] > 1]
        return strides == sorted(strides, reverse=True)


def parse(text: str, warn: Warn) -> list[Item]:
    """`text` has lost its quotes."""
    name = re.split(r"[\s,.\[]", text.removeprefix("aten::"))[0]
    given = _arguments(name, text)
    x, w = given["x"], given["w"]
    rank = len(w.sizes) - 2
    if len(x.sizes) == rank + 1:
        x = _Argument([1, *x.sizes], x.dtype, [0, *x.strides], "")
    y = given.get("y")
    if not 1 <= rank <= 3 or any(len(t.sizes) != rank + 2 for t in (x, y) if t):
        raise InputError(f"an input of {x.sizes} and a weight of {w.sizes} make no convolution")
    if unknown := {t.dtype for t in (x, w)} - _DTYPES.keys():
        raise InputError(f"type {min(unknown)} is not supported; use {', '.join(_DTYPES)}")

    def numbers(field: str, count: int = rank) -> list[int]:
        if not (values := _numbers(given[field].value)):
            raise InputError(f"{field}: its value is missing from the last list")
        return values * count if len(values) == 1 else values

    groups = numbers("groups", 1)[0]
    transposed = given["transposed"].value == "True" if "transposed" in given else "transp" in name
    if x.sizes[1] != (taken := w.sizes[0] if transposed else w.sizes[1] * groups):
        raise InputError(f"the input has {x.sizes[1]} channels, but weight and groups take {taken}")
    fields = _layouts(x, w, y) | {
        "dtype": _DTYPES[x.dtype],
        "filter_dtype": _DTYPES[w.dtype],
        "batch": x.sizes[0],
        "in_channels": x.sizes[1],
        "out_channels": w.sizes[1] * groups if transposed else w.sizes[0],
        "groups": groups,
        "input_size": x.sizes[2:],
        "kernel_size": w.sizes[2:],
        "stride": numbers("stride"),
        "dilation": numbers("dilation"),
        "pad_left": numbers("padding"),
        "pad_right": numbers("padding"),
    }
    if "bias" in given and given["bias"].sizes:
        fields["epilogue"] = ["bias"]
    if y:
        fields["output_size"] = y.sizes[2:]
    problems = [fields | {"direction": each} for each in _directions(given, warn)]
    if transposed:
        size = geometry.transposed_size(fields, numbers("output_padding"))
        problems = [geometry.undone(each, size) for each in problems]
    return [Item(parse_problem(each)) for each in problems]


def _arguments(name: str, text: str) -> dict[str, _Argument]:
    if not re.search(r"conv(?!er)", name):
        raise OtherOperationError(f"aten::{name}")
    known = (names for pattern, names in _ARGUMENTS.items() if re.fullmatch(pattern, name))
    if not (names := next(known, "").split()):
        raise InputError(f"aten::{name} is not supported: use the aten::convolution that calls it")
    lists = [_elements(part) for part in _bracketed(text)[:4]]
    if len(lists) < 4 or min(map(len, lists)) < len(names):
        raise InputError(
            f"aten::{name} needs four lists (sizes, types, strides and values), "
            f"each with {len(names)} entries"
        )
    given = {
        field: _Argument(_numbers(sizes), dtype, _numbers(strides), value)
        for field, sizes, dtype, strides, value in zip(names, *lists, strict=False)
    }
    if any(len(each.sizes) != len(each.strides) for each in given.values()):
        raise InputError("a tensor's sizes and strides differ in number")
    return given


def _bracketed(text: str) -> list[str]:
    """What the outer brackets hold. Lists go two deep."""
    return re.findall(r"\[((?:[^\[\]]|\[[^\[\]]*+\])*+)\]", text)


def _elements(text: str) -> list[str]:
    return [element.strip() for element in re.split(r",(?![^\[\]]*\])", text)]


def _numbers(text: str) -> list[int]:
    words = text.strip("[]").replace(",", " ").split()
    if not all(re.fullmatch(r"-?[0-9]{1,18}", word) for word in words):
        raise InputError(f"expected whole numbers, not {text!r:.60}")
    return list(map(int, words))


def _layouts(x: _Argument, w: _Argument, y: _Argument | None) -> Fields:
    """As in PyTorch, the result has its channels last if either operand has."""
    first = list(range(len(x.sizes)))
    last = [0, *first[2:], 1]
    usual = last if any(t.follows(last) and not t.follows(first) for t in (x, w)) else first

    def layout(tensor: _Argument | None, channels: str) -> str:
        order = usual
        if tensor and not tensor.follows(usual):
            by_stride = sorted(first, key=lambda axis: -tensor.strides[axis])
            order = next(each for each in (first, last, by_stride) if tensor.follows(each))
        return "".join((channels + spatial_axes(len(first) - 2))[axis] for axis in order)

    return {
        "input_layout": layout(x, "NC"),
        "filter_layout": layout(w, "OI"),
        "output_layout": layout(y, "NC"),
    }


def _directions(given: dict[str, _Argument], warn: Warn) -> list[str]:
    if "mask" not in given:
        return ["fwd"]
    mask = _elements(given["mask"].value.strip("[]"))
    if len(mask) != 3 or not set(mask) <= {"True", "False"} or "True" not in mask[:2]:
        raise InputError(f"output_mask {given['mask'].value!r} asks for neither dgrad nor wgrad")
    if mask[2] == "True":
        warn("the bias gradient is a separate operation, and is not tuned")
    return [name for name, on in zip(("dgrad", "wgrad"), mask, strict=False) if on == "True"]
