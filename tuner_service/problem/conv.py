"""A convolution that is known to be possible: its checks, the limits on its size, and its key."""

from dataclasses import dataclass
from functools import cached_property
from math import prod

from tuner_service.errors import ProblemError

from . import keys, layouts, shapes
from .description import STEP_FIELDS, Description
from .dtypes import is_integer
from .steps import Step

MAX_ELEMENTS = 2**36
MAX_SIZE = 2**31 - 1
MAX_BLOCKS = 16_384
MAX_STEPS = 16

_AXIS_MINIMUM = {
    "input_size": 1,
    "kernel_size": 1,
    "stride": 1,
    "dilation": 1,
    "pad_left": 0,
    "pad_right": 0,
}


@dataclass(frozen=True, kw_only=True)
class Conv(Description):
    """Checked when built. `parse.parse_problem` builds one from what users write."""

    def __post_init__(self) -> None:
        _check(self)

    @cached_property
    def key(self) -> str:
        return keys.key(self)


def _check(conv: Description) -> None:
    _check_numbers(conv)
    _check_types(conv)
    _check_layouts(conv)
    _check_geometry(conv)
    if conv.blocks:
        _check_blocks(conv)
    if conv.quantized:
        _check_quantization(conv)
    _check_operands(conv)


def check_range(field: str, value: int, minimum: int) -> None:
    if value < minimum:
        raise ProblemError(field, f"must be at least {minimum}, not {value}")
    if value > MAX_SIZE:
        raise ProblemError(field, f"is over the limit of {MAX_SIZE}")


def _check_numbers(conv: Description) -> None:
    if not 1 <= conv.rank <= 3:
        raise ProblemError("input_size", f"needs 1 to 3 entries, not {conv.rank}")
    for field in ("batch", "in_channels", "out_channels", "groups"):
        check_range(field, getattr(conv, field), 1)
    for field, minimum in _AXIS_MINIMUM.items():
        values = getattr(conv, field)
        if len(values) != conv.rank:
            raise ProblemError(field, f"has {len(values)} entries for a {conv.rank}-D problem")
        for value in values:
            check_range(field, value, minimum)
    for field in ("in_channels", "out_channels"):
        if (channels := getattr(conv, field)) % conv.groups:
            raise ProblemError("groups", f"{conv.groups} does not divide {field} ({channels})")


def _check_types(conv: Description) -> None:
    for field in ("dtype", "filter_dtype"):
        if getattr(conv, field) == "i32":
            raise ProblemError(field, "i32 is an output type only; use f32, f16, bf16, i8 or u8")
    if is_integer(conv.dtype) != is_integer(conv.filter_dtype):
        raise ProblemError("filter_dtype", f"{conv.filter_dtype} does not mix with {conv.dtype}")
    if is_integer(conv.output_dtype) and not is_integer(conv.dtype):
        raise ProblemError("output_dtype", f"{conv.output_dtype} needs i8 or u8 operands")


def _check_layouts(conv: Description) -> None:
    for field, named in layouts.FIELDS.items():
        layout, axes = getattr(conv, field), named + layouts.spatial_axes(conv.rank)
        if sorted(layout.replace("G", "", 1)) != sorted(axes):
            raise ProblemError(
                field,
                f"unknown layout {layout[:20]!r}: a {conv.rank}-D problem needs each of "
                f"{', '.join(axes)} once, in any order, and may add G",
            )


def _check_geometry(conv: Description) -> None:
    sides = zip(conv.input_size, conv.pad_left, conv.pad_right, strict=True)
    padded = [sum(sizes) for sizes in sides]
    for i, axis in enumerate(layouts.spatial_axes(conv.rank)):
        if conv.output_size[i] < 1:
            span = shapes.extent(conv.kernel_size[i], conv.dilation[i])
            raise ProblemError(
                "kernel_size",
                f"the output is empty: along {axis} the kernel spans {span}, "
                f"and the padded input_size is {padded[i]}",
            )
    _check_elements("input_size", "padded input", conv.batch * conv.in_channels * prod(padded))


def _check_blocks(conv: Description) -> None:
    if conv.groups != 1:
        raise ProblemError("groups", "must be 1 when blocks are given")
    if len(conv.blocks) > MAX_BLOCKS:
        raise ProblemError("blocks", f"{len(conv.blocks)} is over the limit of {MAX_BLOCKS}")
    for i, block in enumerate(conv.blocks):
        sides = ("in", block.inputs, conv.in_channels), ("out", block.outputs, conv.out_channels)
        for side, channels, count in sides:
            field = f"blocks[{i}].{side}"
            if not channels:
                raise ProblemError(field, "lists no channel")
            if outside := [c for c in channels if not 0 <= c < count]:
                raise ProblemError(field, f"channel {outside[0]} is outside 0 to {count - 1}")
            if len(set(channels)) < len(channels):
                raise ProblemError(field, "lists a channel twice")


def _check_quantization(conv: Description) -> None:
    if conv.direction != "fwd" or conv.blocks:
        field = "blocks" if conv.blocks else "direction"
        raise ProblemError(field, "u8 and the steps of quantization are for a fwd without blocks")
    for field, operand in zip(STEP_FIELDS, conv.operands, strict=True):
        is_result, steps = operand.role == "y", operand.steps
        rules = {
            "zero_point": (not is_result and len(steps) == 1, "be the only step on an operand"),
            "integer_bias": (
                is_result and all(step.op != "integer_bias" for step in steps[1:]),
                "be the first step of the epilogue",
            ),
            "quantize": (
                is_result and operand.dtype in ("i8", "u8") and steps[-1:] == (Step("quantize"),),
                "end an epilogue whose output_dtype is i8 or u8",
            ),
        }
        for i, step in enumerate(steps):
            if step.is_quantization and not is_integer(conv.dtype):
                raise ProblemError(f"{field}[{i}]", f"{step.op} needs i8 or u8 operands")
            if step.is_quantization and not rules[step.op][0]:
                raise ProblemError(f"{field}[{i}]", f"{step.op} must {rules[step.op][1]}")


def _check_operands(conv: Description) -> None:
    if conv.constant_filter and conv.direction == "wgrad":
        raise ProblemError("constant_filter", "a wgrad computes the filter, so it is no constant")
    _check_elements("kernel_size", "filter", prod(conv.shape("w")))
    _check_elements("output_size", "output", prod(conv.shape("y")))
    for field, operand in zip(STEP_FIELDS, conv.operands, strict=True):
        if len(operand.steps) > MAX_STEPS:
            raise ProblemError(field, f"has more than {MAX_STEPS} steps")
        for i, step in enumerate(operand.steps):
            step.check(f"{field}[{i}]", operand.computed_in)
            if step.op == "gate" and (operand.role == "w" or conv.quantized):
                raise ProblemError(f"{field}[{i}]", "gate needs a tensor of floats with a batch")
            if step.tensor == "channel" and not operand.layout:
                cause = f"a block-sparse filter has no channel axis for {step.op}"
                raise ProblemError(f"{field}[{i}]", cause)


def _check_elements(field: str, tensor: str, count: int) -> None:
    if count > MAX_ELEMENTS:
        raise ProblemError(field, f"the {tensor} has {count:,} elements; the limit is 2^36")
