"""The convolutions in a model, as the problems that have the same root ops."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import linalg

from tuner_service.errors import InputError
from tuner_service.problem import Conv, layouts
from tuner_service.problem.dtypes import accumulator
from tuner_service.problem.keys import simplest
from tuner_service.problem.parse import parse_problem
from tuner_service.records import Entry

from .emit import roots
from .root import Index
from .text import commas

_BODY = re.compile(r"(arith.ext(f|si) )*arith.mul[fi] arith.add[fi] linalg.yield")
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
        ours = commas(roots(self.conv)[0].maps)
        return replace(entry, matcher=entry.matcher.replace(ours, commas(self.maps)))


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
    module = ir.Module.parse(preprocessed, ir.Context())
    for op in _walk(module.operation):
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


def _walk(op: Any) -> Iterator[Any]:
    for block in (block for region in op.regions for block in region.blocks):
        for inner in block.operations:
            yield inner.operation
            yield from _walk(inner.operation)


def _shape(tensor: Any) -> tuple[int, ...]:
    return tuple(tensor.shape)


def _multiplies_and_adds(op: Any) -> bool:
    names = (each.operation.name for each in op.regions[0].blocks[0].operations)
    return bool(_BODY.fullmatch(" ".join(names)))


def _is_convolution(op: Any) -> bool:
    if op.name == "linalg.generic":
        sliding = any("+" in str(each) for each in op.attributes["indexing_maps"])
        return len(op.operands) == 3 and sliding and _multiplies_and_adds(op)
    return bool(re.match(r"linalg\.(depthwise_)?conv_", op.name))


def _layer(op: Any) -> Layer:
    if len(op.operands) != 3:
        raise InputError("zero points are not supported")
    maps = [each.value for each in linalg.get_indexing_maps(op)]
    fields = _fields(op, [[_index(result) for result in each.results] for each in maps])
    x, w, y = (_shape(operand.type) for operand in op.operands)
    for extra, source, split in _readings(op, fields):
        conv = simplest(parse_problem(fields | extra))
        root = next(iter(roots(conv)), None)
        if not root or root.shapes[1:] != (w, y) or len(root.shapes[0]) != len(x):
            continue
        sizes = tuple(size for size, _, _ in root.source)
        if (sizes, root.is_padded, root.splits_groups) == (source, bool(extra), split):
            return Layer(conv, tuple(f"affine_map<{each}>" for each in maps))
    raise InputError("its axes are not those of a problem")


def _index(expression: object) -> Index:
    terms = [re.fullmatch(r"(d\d+)(?: \* (\d+))?", term) for term in str(expression).split(" + ")]
    if not all(terms) or len(terms) > 2:
        raise InputError(f"the index {expression} is not supported")
    return {term[1]: int(term[2] or 1) for term in terms if term}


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
    pad = _producer(op.operands[0])
    if split := bool(pad and pad.name == "tensor.expand_shape"):
        pad = _producer(pad.operands[0])
    if pad and pad.name == "tensor.pad" and len(pad.operands) == 1 and _pads_zeros(pad):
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


def _producer(value: Any) -> Any:
    return None if isinstance(value.owner, ir.Block) else value.owner.operation


def _pads_zeros(pad: Any) -> bool:
    *_, last = pad.regions[0].blocks[0].operations
    constant = _producer(last.operands[0])
    is_constant = constant and constant.name == "arith.constant"
    return bool(is_constant and re.match(r"0(\.0+e\+00)? ", str(constant.attributes["value"])))
