"""The convolutions in a model, as the problems that have the same root ops."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import linalg

from tuner_service.compiler import matchers
from tuner_service.compiler.emit import roots
from tuner_service.compiler.reading import parse, producer, walk
from tuner_service.compiler.root import Index, Root
from tuner_service.compiler.text import commas, literal
from tuner_service.errors import InputError
from tuner_service.problem import Conv, layouts
from tuner_service.problem.dtypes import accumulator
from tuner_service.problem.keys import simplest
from tuner_service.problem.parse import parse_problem
from tuner_service.records import Entry

_WIDENING = ("arith.extf", "arith.extsi")
# What a loop is, by whether it indexes the input, the filter and the output.
_ROLES = {(1, 0, 1): "N", (1, 1, 1): "G", (0, 1, 1): "O", (1, 1, 0): "I"}

TensorType = tuple[tuple[int, ...], str]


@dataclass(frozen=True)
class Layer:
    conv: Conv
    maps: tuple[str, ...]
    """Of the model's op, whose loops may be in another order than those of the problem's."""

    def fit(self, entry: Entry) -> Entry:
        """The entry, matching this op's loop order."""
        if entry.stage == "codegen":
            return entry
        matcher = matchers.in_loop_order(entry.matcher, roots(self.conv)[0], self.maps)
        return replace(entry, matcher=matcher)


@dataclass(frozen=True)
class Survey:
    layers: list[Layer]
    unsupported: list[str]
    """Convolutions that no problem describes, each with the reason."""
    functions: dict[str, list[TensorType]]
    """The arguments of each entry point."""


def survey(preprocessed: str) -> Survey:
    """`preprocessed` is the model at the phase where a preprocessing spec meets it."""
    found = Survey([], [], {})
    module = parse(preprocessed)
    for op in walk(module.operation):
        if op.name == "hal.tensor.import" and op.parent.name == "util.func":
            name = op.parent.attributes["sym_name"].value.removesuffix("$async")
            tensor = op.results[0].type
            found.functions.setdefault(name, []).append((_shape(tensor), str(tensor.element_type)))
        elif _is_convolution(op):
            described = f"{op.name}({commas(operand.type for operand in op.operands)})"
            if not all(getattr(each.type, "has_static_shape", True) for each in op.operands):
                raise InputError(
                    f"{described} has a dynamic shape. For ONNX give the sizes with "
                    "--dim NAME=SIZE; export any other model with static shapes"
                )
            try:
                found.layers.append(_layer(op))
            except InputError as error:
                found.unsupported.append(f"{described}: {error}")
    return found


def _shape(tensor: Any) -> tuple[int, ...]:
    return tuple(tensor.shape)


def _multiplies_and_adds(op: Any) -> bool:
    """Whether the body gives `sum + x * w`, in any order, with no other use of its arguments."""
    body = op.regions[0].blocks[0]
    x, w, total = body.arguments
    *_, last = body.operations
    add = producer(last.operands[0], "arith.addf", "arith.addi")
    terms = [term for term in add.operands if term != total] if add else []
    product = producer(terms[0], "arith.mulf", "arith.muli") if len(terms) == 1 else None
    return product is not None and [*map(_narrow, product.operands)] in ([x, w], [w, x])


def _narrow(value: Any) -> Any:
    widening = producer(value, *_WIDENING)
    return _narrow(widening.operands[0]) if widening else value


def _is_convolution(op: Any) -> bool:
    if op.name == "linalg.generic":
        indices = (index for each in op.attributes["indexing_maps"] for index in each.value.results)
        sliding = any(isinstance(index, ir.AffineAddExpr) for index in indices)
        return len(op.operands) == 3 and sliding and _multiplies_and_adds(op)
    return bool(op.name.startswith(("linalg.conv_", "linalg.depthwise_conv_")))


def _layer(op: Any) -> Layer:
    if len(op.operands) != 3:
        raise InputError("zero points are not supported")
    maps = [each.value for each in linalg.get_indexing_maps(op)]
    indices = [[_index(result) for result in each.results] for each in maps]
    if op.name == "linalg.generic" and not linalg.isa_convolution_op(op):
        raise InputError("its loops are not those of a convolution")
    fields = _fields(op, indices)
    x, w, y = (_shape(operand.type) for operand in op.operands)
    for extra, source, split in _readings(op, fields):
        conv = simplest(parse_problem(fields | extra))
        root = next(iter(roots(conv)), None)
        if not root or root.shapes[1:] != (w, y) or len(root.shapes[0]) != len(x):
            continue
        sizes = tuple(size for size, _, _ in root.source)
        same_input = (sizes, root.is_padded, root.splits_groups) == (source, bool(extra), split)
        if same_input and _by_place(indices, root) == _by_place(root.indices, root):
            return Layer(conv, tuple(f"affine_map<{each}>" for each in maps))
    raise InputError("its axes are not those of a problem")


def _by_place(indices: Sequence[list[Index]], root: Root) -> list[Index]:
    """Without unit loops, and with each loop named after the first plain axis that it indexes."""
    _, w, y = indices
    names: dict[str, str] = {}
    for place, (index, size) in enumerate(zip(y + w, root.shapes[2] + root.shapes[1], strict=True)):
        if size > 1:
            names.setdefault(next(iter(index)), str(place))
    axes = (index for each in indices for index in each)
    return [{names[loop]: step for loop, step in index.items() if loop in names} for index in axes]


def _index(expression: Any) -> Index:
    is_sum = isinstance(expression, ir.AffineAddExpr)
    index = {}
    for term in (expression.lhs, expression.rhs) if is_sum else (expression,):
        loop, step = term, 1
        if isinstance(term, ir.AffineMulExpr) and isinstance(term.rhs, ir.AffineConstantExpr):
            loop, step = term.lhs, term.rhs.value
        if not isinstance(loop, ir.AffineDimExpr) or step < 1:
            raise InputError(f"the index {expression} is not supported")
        index[f"d{loop.position}"] = step
    return index


def _fields(op: Any, indices: Sequence[list[Index]]) -> dict[str, Any]:
    """The problem of the op alone, on an input that is already padded."""
    x_type, w_type, sum_type = (str(operand.type.element_type) for operand in op.operands)
    if sum_type != accumulator(x_type):
        raise InputError(f"it sums in {sum_type}, not in {accumulator(x_type)}")
    used = [{loop for index in each for loop in index} for each in indices]
    sliding = [index for index in indices[0] if len(index) == 2]
    letters = {loop: _ROLES.get(tuple(loop in u for u in used), "?") for loop in set().union(*used)}  # type: ignore[arg-type]
    spatial = layouts.spatial_axes(min(len(sliding), 3))
    steps: dict[str, list[int]] = {"stride": [], "dilation": []}
    for axis, index in zip(spatial, sliding, strict=False):
        for loop, step in index.items():
            letters[loop] = axis
            steps["stride" if loop in used[2] else "dilation"].append(step)
    x, w, y = (
        dict(zip((letters[next(iter(i))] for i in each), operand.type.shape, strict=True))
        for each, operand in zip(indices, op.operands, strict=True)
    )
    groups, depthwise = w.get("G", 1), "O" not in w and "I" not in w
    names = ["".join(x).replace("I", "C"), "".join(w), "".join(y).replace("O", "C")]
    if depthwise:
        w_axes = "GOI" if names[1].startswith("G") else "IGO"
        names = [n.replace("G", axes) for n, axes in zip(names, ("GC", w_axes, "GC"), strict=True)]
    return steps | {
        "dtype": x_type,
        "filter_dtype": w_type,
        "batch": x.get("N", 1),
        "groups": groups,
        "in_channels": groups * w.get("I", 1),
        "out_channels": groups * w.get("O", 1),
        "input_size": [x[axis] for axis in spatial],
        "kernel_size": [w.get(axis, 0) for axis in spatial],
        **dict(zip(("input_layout", "filter_layout", "output_layout"), names, strict=True)),
    }


def _readings(
    op: Any, fields: dict[str, Any]
) -> Iterator[tuple[dict[str, Any], tuple[int, ...], bool]]:
    """With the padding ahead of the op, if there is one, and then without.

    Each is the fields that differ, the input's shape, and whether groups are split in between.
    """
    expand = producer(op.operands[0], "tensor.expand_shape")
    pad, split = producer((expand or op).operands[0], "tensor.pad"), bool(expand)
    if pad and len(pad.operands) == 1 and _pads_zeros(pad):
        source = _shape(pad.operands[0].type)
        layout = fields["input_layout"]
        layout = layout.replace("GC", "C") if len(layout) > len(source) else layout
        low, high = (list(pad.attributes[name]) for name in ("static_low", "static_high"))
        if len(layout) == len(source) and min(low + high) >= 0:
            at = [layout.index(axis) for axis in layouts.spatial_axes(len(fields["stride"]))]
            sides = {"input_size": source, "pad_left": low, "pad_right": high}
            if sum(low + high) == sum(low[i] + high[i] for i in at):
                yield {name: [each[i] for i in at] for name, each in sides.items()}, source, split
    yield {}, _shape(op.operands[0].type), False


def _pads_zeros(pad: Any) -> bool:
    *_, last = pad.regions[0].blocks[0].operations
    constant, dtype = producer(last.operands[0], "arith.constant"), str(last.operands[0].type)
    zero = ir.Attribute.parse(f"{literal(0, dtype)} : {dtype}", pad.context)
    return bool(constant and constant.attributes["value"] == zero)
