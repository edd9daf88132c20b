"""One linalg op of a model, read as a forward convolution."""

from collections.abc import Sequence
from math import prod
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import linalg

from tuner_service.compiler.reading import loop_sizes, producer
from tuner_service.compiler.root import Index
from tuner_service.compiler.text import literal
from tuner_service.errors import InputError
from tuner_service.importers.geometry import Fields
from tuner_service.problem import layouts
from tuner_service.problem.dtypes import INTEGER_RANGE, accumulator

_WIDENING = ("arith.extf", "arith.extsi")
# What a loop is, by whether it indexes the input, the filter and the output.
_ROLES = {(1, 0, 1): "N", (1, 1, 1): "G", (0, 1, 1): "O", (1, 1, 0): "I"}
_NOT_ONE = "its loops are not those of a convolution"


def is_convolution(op: Any) -> bool:
    if op.name == "linalg.generic":
        indices = (index for each in op.attributes["indexing_maps"] for index in each.value.results)
        sliding = any(isinstance(index, ir.AffineAddExpr) for index in indices)
        return len(op.operands) == 3 and sliding and _multiplies_and_adds(op)
    return bool(op.name.startswith(("linalg.conv_", "linalg.depthwise_conv_")))


def _multiplies_and_adds(op: Any) -> bool:
    """Whether the body gives `sum + x * w`, in any order, with no other use of its arguments."""
    body = op.regions[0].blocks[0]
    x, w, total = body.arguments
    *steps, last = body.operations
    if not all(
        step.operation.name.startswith((*_WIDENING, "arith.add", "arith.mul")) for step in steps
    ):
        return False
    add = producer(last.operands[0], "arith.addf", "arith.addi")
    terms = [term for term in add.operands if term != total] if add else []
    product = producer(terms[0], "arith.mulf", "arith.muli") if len(terms) == 1 else None
    return product is not None and [*map(_narrow, product.operands)] in ([x, w], [w, x])


def _narrow(value: Any) -> Any:
    widening = producer(value, *_WIDENING)
    return _narrow(widening.operands[0]) if widening else value


def flops_of(op: Any) -> int:
    """Of a convolution or a matrix product whose sizes are static. Otherwise 0."""
    if not (
        op.name.startswith("linalg.") and (is_convolution(op) or linalg.isa_contraction_op(op))
    ):
        return 0
    return 2 * prod(max(size, 0) for size in loop_sizes(op).values())


def fields_of(op: Any) -> Fields:
    """The problem of the op alone, on an input that is already padded and may be too long."""
    tensors = [place for place, each in enumerate(op.operands) if hasattr(each.type, "shape")]
    operands, maps = [op.operands[place] for place in tensors], list(linalg.get_indexing_maps(op))
    if op.name == "linalg.generic" and not linalg.isa_convolution_op(op):
        raise InputError(_NOT_ONE)
    x_type, w_type, sum_type = (str(operand.type.element_type) for operand in operands)
    halves = x_type == w_type == sum_type and sum_type in ("f16", "bf16")
    if sum_type != accumulator(x_type) and not halves:
        raise InputError(f"it sums in {sum_type}, not in {accumulator(x_type)}")
    indices = [list(map(_index, maps[place].value.results)) for place in tensors]
    letters, steps = _loops(indices)
    spatial = layouts.spatial_axes(len(steps["stride"]))
    x, w, y = sizes = [
        dict(zip((letters[next(iter(i))] for i in each), operand.type.shape, strict=True))
        for each, operand in zip(indices, operands, strict=True)
    ]
    if list(map(len, sizes)) != list(map(len, indices)) or any("?" in each for each in sizes):
        raise InputError("its axes are not those of a problem")
    groups, names = w.get("G", 1), _layouts(*map("".join, sizes))
    return steps | {
        "dtype": x_type,
        "filter_dtype": w_type,
        "batch": x.get("N", 1),
        "groups": groups,
        "in_channels": groups * w.get("I", 1),
        "out_channels": groups * w.get("O", 1),
        "input_size": [x[axis] for axis in spatial],
        "kernel_size": [w[axis] for axis in spatial],
        "output_size": [y[axis] for axis in spatial],
        **dict(zip(("input_layout", "filter_layout", "output_layout"), names, strict=True)),
    }


def _index(expression: Any) -> Index:
    is_sum = isinstance(expression, ir.AffineAddExpr)
    index = {}
    for term in (expression.lhs, expression.rhs) if is_sum else (expression,):
        loop, step = term, 1
        if is_sum and isinstance(term, ir.AffineMulExpr):
            loop, step = term.lhs, getattr(term.rhs, "value", 0)
        if not isinstance(loop, ir.AffineDimExpr) or step < 1:
            raise InputError(f"the index {expression} is not supported")
        index[f"d{loop.position}"] = step
    return index


def _loops(indices: Sequence[list[Index]]) -> tuple[dict[str, str], dict[str, list[int]]]:
    """Each loop's letter, and the steps of those that slide."""
    used = [{loop for index in each for loop in index} for each in indices]
    places = {loop: tuple(int(loop in each) for each in used) for loop in set().union(*used)}
    letters = {loop: _ROLES.get(place, "?") for loop, place in places.items()}  # type: ignore[arg-type]
    sliding = [index for each in indices for index in each if len(index) == 2]
    pairs = [sorted(index, key=places.__getitem__) for index in sliding]
    loops = [loop for pair in pairs for loop in pair]
    proper = all([places[loop] for loop in pair] == [(1, 0, 1), (1, 1, 0)] for pair in pairs)
    if not (proper and 1 <= len(sliding) <= 3 and len(set(loops)) == len(loops)):
        raise InputError(_NOT_ONE)
    steps: dict[str, list[int]] = {"stride": [], "dilation": []}
    for axis, index, pair in zip(layouts.spatial_axes(len(pairs)), sliding, pairs, strict=True):
        for each, loop in zip(steps.values(), pair, strict=True):
            letters[loop] = axis
            each.append(index[loop])
    return letters, steps


def _layouts(x: str, w: str, y: str) -> tuple[str, str, str]:
    """An axis of size 1 that the op lacks goes where the usual layouts have it."""
    last = x[-1] in "GI" or y[-1] in "GO"

    def image(axes: str, channel: str) -> str:
        axes = (axes if "N" in axes else "N" + axes).replace(channel, "C")
        if "C" in axes:
            return axes
        before = "G" if "G" in axes else axes[-1] if last else "N"
        return axes.replace(before, before + "C")

    if "O" not in w:
        w = w.replace("G", "GO") if "G" in w else w + "O" if last and w[-1] != "I" else "O" + w
    if "I" not in w:
        if w[0] not in "GO":
            w = w.replace(first := "G" if "G" in w else "O", "I" + first)
        else:
            w = w + "I" if last and "G" not in w else w.replace("O", "OI")
    return image(x, "I"), w, image(y, "O")


def zero_points(op: Any) -> list[int]:
    """Of the input and the filter of an op with five operands."""
    constants = [producer(op.operands[place], "arith.constant") for place in (2, 3)]
    if not all(constants):
        raise InputError("its zero points are not constants")
    zeros = [constant.attributes["value"].value for constant in constants]
    types = [str(op.operands[place].type.element_type) for place in (0, 1)]
    low, high = INTEGER_RANGE["i8"]
    if types != ["i8", "i8"] or not all(low <= zero <= high for zero in zeros):
        raise InputError("with zero points, only operands and zero points of i8 are supported")
    return zeros


def is_constant(value: Any) -> bool:
    if moved := producer(value, "linalg.transpose", "tensor.expand_shape", "tensor.collapse_shape"):
        return is_constant(moved.operands[0])
    loaded = producer(value, "util.global.load")
    return bool(
        producer(value, "arith.constant") or (loaded and "is_immutable" in loaded.attributes)
    )


def padding_ahead(
    op: Any, fields: Fields, zero: int = 0
) -> tuple[Fields, tuple[int, ...], bool] | None:
    """The fields that differ with it, its input's shape, and whether groups are split after it."""
    expand = producer(op.operands[0], "tensor.expand_shape")
    pad = producer((expand or op).operands[0], "tensor.pad")
    if not (pad and len(pad.operands) == 1 and _pads_with(pad, zero)):
        return None
    source, layout = tuple(pad.operands[0].type.shape), fields["input_layout"]
    layout = layout.replace("GC", "C") if len(layout) > len(source) else layout
    low, high = (list(pad.attributes[name]) for name in ("static_low", "static_high"))
    if len(layout) != len(source) or min(low + high) < 0:
        return None
    at = [layout.index(axis) for axis in layouts.spatial_axes(len(fields["stride"]))]
    if sum(low + high) != sum(low[i] + high[i] for i in at):
        return None
    sides = {"input_size": source, "pad_left": low, "pad_right": high}
    return {name: [each[i] for i in at] for name, each in sides.items()}, source, bool(expand)


def _pads_with(pad: Any, value: int) -> bool:
    *_, last = pad.regions[0].blocks[0].operations
    constant, dtype = producer(last.operands[0], "arith.constant"), str(last.operands[0].type)
    zero = ir.Attribute.parse(f"{literal(value, dtype)} : {dtype}", pad.context)
    return bool(constant and constant.attributes["value"] == zero)


def name_of(location: Any) -> tuple[str | None, str | None]:
    """What the front end called it, and its place in a file."""
    if isinstance(location, ir.NameLoc):
        return location.name_str, name_of(location.child_loc)[1]
    if isinstance(location, ir.FileLineColLoc):
        return None, f"{location.filename.rpartition('/')[2]}:{location.start_line}"
    if isinstance(location, ir.CallSiteLoc):
        inner, outer = name_of(location.callee), name_of(location.caller)
        return outer if outer[0] and not inner[0] else inner
    parts = list(map(name_of, location.locations)) if isinstance(location, ir.FusedLoc) else []
    return max(parts, key=lambda part: (bool(part[0]), bool(part[1])), default=(None, None))
