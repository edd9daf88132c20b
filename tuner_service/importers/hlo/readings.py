"""The problems that an HLO convolution's window and labels can stand for.

Each reading raises `InputError` where the declared shapes do not fit it.
"""

import re
from dataclasses import dataclass

from tuner_service.errors import InputError
from tuner_service.problem import shapes
from tuner_service.problem.layouts import spatial_axes

from .. import geometry
from ..geometry import Fields
from .syntax import Shape


@dataclass(frozen=True)
class Convolution:
    tensors: tuple[Shape, Shape, Shape]
    """The two operands and the result."""
    labels: list[str]
    window: dict[str, list[int]]
    feature_groups: int
    batch_groups: int


class _Tensor:
    """A shape under the axis names of x, w or y. `names` are those of b and f, or of o and i."""

    def __init__(self, shape: Shape, labels: str, names: str) -> None:
        if len(labels) != len(shape.sizes):
            raise InputError(
                f"dim_labels: {labels} does not fit a shape of {len(shape.sizes)} axes"
            )
        spatial = spatial_axes(len(labels) - 2)
        letters = labels.translate(
            str.maketrans("bfoi" + "012"[: len(spatial)], names * 2 + spatial)
        )
        self.sizes = dict(zip(letters, shape.sizes, strict=True))
        self.spatial = [self.sizes[axis] for axis in spatial]
        self.layout = "".join(letters[axis] for axis in shape.order)


def labels(text: str) -> list[str]:
    if not text:
        raise InputError("dim_labels is missing")
    parts = re.split("_|->", text)
    digits = "012"[: len(parts[0]) - 2]
    wanted = [sorted(named + digits) for named in ("bf", "io", "bf")]
    if not digits or [sorted(part) for part in parts] != wanted:
        raise InputError(
            f"dim_labels {text} is not supported: it needs the form b01f_01io->b01f, "
            "with 1 to 3 spatial axes"
        )
    return parts


def original(op: Convolution, direction: str) -> Fields:
    """The window and labels are those of the forward convolution, whatever the direction."""
    if op.batch_groups > 1 or max(op.window["lhs_dilate"]) > 1:
        raise InputError(f"lhs_dilate and batch_group_count are not supported on this {direction}")
    order = {"fwd": (0, 1, 2), "dgrad": (2, 1, 0), "wgrad": (0, 2, 1)}[direction]
    x, w, y = map(_Tensor, (op.tensors[i] for i in order), op.labels, ("NC", "OI", "NC"))
    _check_window(op, x, w, y)
    fields = _fields(direction, op.feature_groups, x, w, y)
    return _padded(
        fields, op.window["stride"], op.window["rhs_dilate"], op.window["low"], op.window["high"]
    )


def equivalent_dgrad(op: Convolution) -> Fields:
    """A forward convolution of dy, spread out by the stride, with the reversed filter."""
    if op.batch_groups > 1 or max(op.window["stride"]) > 1:
        raise InputError("a stride or batch_group_count together with lhs_dilate is not supported")
    y, w, x = map(_Tensor, op.tensors, op.labels, ("NC", "IO", "NC"))
    _check_window(op, y, w, x)
    groups = op.feature_groups
    if groups > 1 and w.sizes["I"] == x.sizes["C"]:
        # XLA counts all groups along `o`, which here runs over the channels of dx.
        w.layout = w.layout.replace("I", "GI")
        w.sizes |= {"O": w.sizes["O"] * groups, "I": w.sizes["I"] // groups}
    extents = map(shapes.extent, w.spatial, op.window["rhs_dilate"])
    left = [extent - 1 - low for extent, low in zip(extents, op.window["low"], strict=True)]
    fields = _fields("dgrad", groups, x, w, y)
    return _padded(fields, op.window["lhs_dilate"], op.window["rhs_dilate"], left)


def equivalent_wgrad(op: Convolution) -> Fields:
    """A forward convolution of x with dy as its filter, summed over the batch."""
    if op.feature_groups > 1 or max(op.window["lhs_dilate"]) > 1:
        raise InputError("lhs_dilate and feature_group_count are not supported on this wgrad")
    x, y, w = map(_Tensor, op.tensors, op.labels, ("CN", "CN", "IO"))
    _check_window(op, x, y, w)
    fields = _fields("wgrad", op.batch_groups, x, w, y)
    return _padded(fields, op.window["rhs_dilate"], op.window["stride"], op.window["low"])


def _check_window(op: Convolution, lhs: _Tensor, rhs: _Tensor, result: _Tensor) -> None:
    window = op.window
    if window["size"] != rhs.spatial:
        sizes = f"{_text(window['size'])}, but its operand is {_text(rhs.spatial)}"
        raise InputError(f"the window's size is {sizes}")
    spread = map(shapes.extent, lhs.spatial, window["lhs_dilate"])
    padding = map(sum, zip(window["low"], window["high"], strict=True))
    rule = spread, window["size"], window["stride"], window["rhs_dilate"], padding
    if (sizes_by_rule := list(map(shapes.output_size, *rule))) != result.spatial:
        sizes = f"{_text(result.spatial)}, the window gives {_text(sizes_by_rule)}"
        raise InputError(f"declared result is {sizes}")


def _fields(direction: str, groups: int, x: _Tensor, w: _Tensor, y: _Tensor) -> Fields:
    if x.sizes["N"] != y.sizes["N"]:
        raise InputError(f"the batch is {x.sizes['N']} in x and {y.sizes['N']} in y")
    mapped = w.sizes["I"] * groups, w.sizes["O"]
    if mapped != (x.sizes["C"], y.sizes["C"]):
        raise InputError(
            f"the filter takes {mapped[0]} channels to {mapped[1]}, "
            f"but x has {x.sizes['C']} and y {y.sizes['C']}"
        )
    return {
        "direction": direction,
        "batch": x.sizes["N"],
        "in_channels": x.sizes["C"],
        "out_channels": y.sizes["C"],
        "groups": groups,
        "input_size": x.spatial,
        "kernel_size": w.spatial,
        "output_size": y.spatial,
        "input_layout": x.layout,
        "filter_layout": w.layout,
        "output_layout": y.layout,
    }


def _padded(
    fields: Fields,
    stride: list[int],
    dilation: list[int],
    left: list[int],
    right: list[int] | None = None,
) -> Fields:
    if min(left) < 0:
        raise InputError("pad: it amounts to a negative padding, which is not supported")
    pads = {"pad_left": left, "pad_right": right or [0] * len(left)}
    return geometry.fit_right_pad(fields | {"stride": stride, "dilation": dilation} | pads)


def _text(sizes: list[int]) -> str:
    return "x".join(map(str, sizes))
