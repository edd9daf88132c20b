"""The convolutions in a model, as the problems that have the same root ops."""

import re
from collections.abc import Container
from dataclasses import dataclass, field, replace
from itertools import starmap
from typing import Any

import numpy as np
from iree.compiler import ir
from iree.compiler.dialects import linalg

from tuner_service.compiler.adapters import adapter, has_usual_body, zero_point_adapter
from tuner_service.compiler.emit import roots
from tuner_service.compiler.emit.dense import forward_root
from tuner_service.compiler.reading import attribute, parse, walk
from tuner_service.compiler.root import Root
from tuner_service.errors import InputError
from tuner_service.importers.geometry import Fields, axes, fit_right_pad
from tuner_service.problem import Conv, shapes
from tuner_service.problem.arrays import DTYPES
from tuner_service.problem.keys import simplest
from tuner_service.problem.parse import parse_problem
from tuner_service.records import Adapter
from tuner_service.runtime.signature import TensorInfo
from tuner_service.text import printable

from ..dynamic.choosing import GENERAL, VIEW, symbol_at
from .linalg_ops import (
    fields_of,
    flops_of,
    is_constant,
    is_convolution,
    name_of,
    padding_ahead,
    zero_points,
)

_NAMED = 5
# The bindings have no class for this attribute.
_PARAMETER = re.compile(r'#(?:flow|stream)\.parameter\.named<(?:(".*?")::)?("(?:[^"\\]|\\.)*")')


@dataclass(frozen=True)
class ModelOp:
    """One use of a problem in a model."""

    conv: Conv
    adapter: Adapter | None = None
    """Where the model's op is not the problem's own, what makes it so."""
    bare: "ModelOp | None" = None
    """The op without the padding ahead of it, as a dump of its dispatch has it."""
    product: bool = False
    """It is a matrix product in the model."""

    @property
    def readings(self) -> list[Conv]:
        """The problems whose winners apply to it, the better first."""
        return [self.conv, *(self.bare.readings if self.bare else ())]

    def as_before(self, before: "ModelOp") -> "ModelOp":
        """`before` is the op ahead of a target's passes, which treat its problem's op alike."""
        if (before.conv.shape("x"), before.conv.flops) != (self.conv.shape("x"), self.conv.flops):
            return self
        bare = self.bare and before.bare and self.bare.as_before(before.bare)
        return replace(before, adapter=before.adapter and self.adapter, bare=bare)

    def best_known(self, keys: Container[str]) -> "ModelOp":
        if self.bare and self.conv.key not in keys and self.bare.conv.key in keys:
            return self.bare
        return self


@dataclass(frozen=True)
class Survey:
    layers: list[ModelOp]
    unsupported: list[str]
    """Convolutions that no problem describes, each with the reason."""
    functions: dict[str, list[TensorInfo]]
    """The arguments of each entry point."""
    dynamic: list[str] = field(default_factory=list)
    """The names of those whose sizes are known only as they run."""
    unbound: list[str] = field(default_factory=list)
    """The dynamic sizes of the arguments, as `--dim` names them."""
    dumped: list[ModelOp] = field(default_factory=list)
    """Those of the layers that are inside a dispatch already."""
    quantizes: bool = False
    """Whether it quantizes or dequantizes anything."""
    other_flops: int = 0
    """Of its matrix products, and of the unsupported convolutions."""
    computed_in: set[str] = field(default_factory=set)
    """The element types that its ops give results in."""
    parameters: dict[tuple[str, str], tuple[tuple[int, ...], str]] = field(default_factory=dict)
    """The shape and type of each external one, by scope and name."""

    def as_before(self, before: "Survey") -> "Survey":
        if self.dumped or len(self.layers) != len(before.layers):
            return self
        return replace(self, layers=list(map(ModelOp.as_before, self.layers, before.layers)))

    @property
    def left_dynamic(self) -> str:
        """Empty if none is."""
        names = ", ".join(self.dynamic[:_NAMED]) + ", ..." * (len(self.dynamic) > _NAMED)
        options = printable(" ".join(f"--dim {name}=SIZE" for name in self.unbound))
        advice = f"give {options}" if options else "their sizes depend on the data"
        count = len(self.dynamic)
        return (
            names
            and f"{count} convolutions have dynamic sizes and stay untuned ({names}): {advice}"
        )


def survey(preprocessed: str) -> Survey:
    """`preprocessed` is the model at the phase where a preprocessing spec meets it."""
    module = parse(preprocessed)
    found = Survey([], [], {}, quantizes=any(map(_converts, walk(module.operation))))
    tops = [op.operation for op in module.body.operations if GENERAL not in op.attributes]
    for function in (op.operation for op in module.body if op.operation.name == "util.func"):
        _add_function(found, function)
    for op in walk(module.operation):
        _add_contents(found, op)
    other_flops = 0
    for op in (op for top in tops for op in walk(top)):
        if is_convolution(op):
            name, place = name_of(op.location)
            label = printable(f"{name!r:.200}" if name else f"the convolution at {place or '?'}")
            if not all(getattr(each.type, "has_static_shape", True) for each in op.operands):
                found.dynamic.append(label)
                continue
            try:
                found.layers.append(layer := _layer(op, (name or place or "")[:500] or None))
                found.dumped.extend([layer] * _is_dispatched(op))
            except InputError as error:
                found.unsupported.append(f"{label}: {error}")
                other_flops += flops_of(op)
        else:
            other_flops += flops_of(op)
    return replace(found, other_flops=other_flops)


def _add_contents(found: Survey, op: Any) -> None:
    if op.name.startswith(("linalg.", "iree_linalg_ext.")):
        found.computed_in.update(_tensor(result.type)[1] for result in op.results)
    for value in attribute(op, "initial_value"), attribute(op, "value"):
        if match := _PARAMETER.match(str(value)):
            scope, key = (ir.Attribute.parse(s or '""', op.context) for s in match.groups())
            found.parameters[scope.value, key.value] = _tensor(value.type)


def _tensor(kind: Any) -> tuple[tuple[int, ...], str]:
    return tuple(getattr(kind, "shape", ())), str(getattr(kind, "element_type", kind))


def _converts(op: Any) -> bool:
    return op.name in ("iree_linalg_ext.quantize_affine", "iree_linalg_ext.dequantize_affine")


def _shape(tensor: Any) -> tuple[int, ...]:
    return tuple(tensor.shape)


def _add_function(found: Survey, function: Any) -> None:
    given = (each for block in list(function.regions[0].blocks)[:1] for each in block.arguments)
    arguments = list(starmap(_argument, enumerate(x for x in given if str(x.type) == VIEW)))
    if all(each.shape is None for each in arguments):
        return
    if general := attribute(function, GENERAL):
        found.functions[general.value] = arguments
        return
    if getattr(attribute(function, "sym_visibility"), "value", "public") == "public":
        found.functions[function.attributes["sym_name"].value.removesuffix("$async")] = arguments
    sizes = (size for each in arguments for size in each.shape or () if isinstance(size, str))
    found.unbound[:] = dict.fromkeys([*found.unbound, *sizes])


def _argument(place: int, view: Any) -> TensorInfo:
    """One that is never read has no shape, and may be anything."""
    for op in (use.owner for use in view.uses if use.owner.operation.name == "hal.tensor.import"):
        shape, dtype = _tensor(op.results[0].type)
        sizes = (symbol_at(place, axis) if size < 0 else size for axis, size in enumerate(shape))
        return TensorInfo(f"arg{place}", tuple(sizes), DTYPES.get(dtype, np.dtype(object)))
    return TensorInfo(f"arg{place}", None, DTYPES["f32"])


def _is_dispatched(op: Any) -> bool:
    return op is not None and (op.name.endswith(".executable") or _is_dispatched(op.parent))


def _layer(op: Any, name: str | None) -> ModelOp:
    fields: Fields = fields_of(op) | {"name": name}
    if len(op.operands) > 3:
        return _with_zero_points(op, fields)
    alone = _problem(fields | {"input_size": _needed(fields)})
    whole = forward_root(alone, fields["input_size"])
    bare = ModelOp(alone)
    if not _is_root(op, roots(alone)[0]):
        bare = ModelOp(alone, adapter(op, whole, alone.input_size))
    if not (ahead := padding_ahead(op, fields)):
        return bare
    padding, source, split = ahead
    if _needed(fields | padding) != padding["input_size"]:
        return bare
    conv = _problem(fit_right_pad(fields | padding))
    root = next(iter(roots(conv)), None)
    if not (root and root.is_padded and tuple(size for size, _, _ in root.source) == source):
        return bare
    if root.splits_groups == split and _is_root(op, root):
        return ModelOp(conv, None, bare)
    # A winner looks for the padding right ahead of its op, so the adapter must put nothing there.
    untouched = all(window == window.trimmed() for window in whole.windows)
    given, same_order = _shape(op.operands[0].type), root.layouts == whole.layouts
    reaches = given == whole.shapes[0] and root.splits_groups if split else True
    if untouched and same_order and reaches:
        return ModelOp(conv, adapter(op, whole, fields["input_size"]), bare)
    return bare


def _with_zero_points(op: Any, fields: Fields) -> ModelOp:
    zeros = zero_points(op)
    fields = fields | {
        "input_ops": ["zero_point"],
        "filter_ops": ["zero_point"] * bool(zeros[1]),
        "constant_filter": is_constant(op.operands[1]),
    }
    padding, _, split = padding_ahead(op, fields, zeros[0]) or ({}, (), False)
    pad = None
    if padding and not split and _needed(fields | padding) == padding["input_size"]:
        conv, pad = _problem(fit_right_pad(fields | padding)), op.operands[0].owner
    else:
        conv = _problem(fields | {"input_size": _needed(fields)})
    return ModelOp(conv, zero_point_adapter(op, conv, zeros, pad))


def _needed(fields: Fields) -> list[int]:
    """The input's size, without the part that would make the output longer than it is."""
    names = "input_size", "output_size", "kernel_size", "stride", "dilation", "pad_left"
    sides = axes({"pad_left": [0] * len(fields["stride"])} | fields, *names)
    return [min(size, shapes.input_sizes(*rest).stop - 1) for size, *rest in sides]


def _problem(fields: Fields) -> Conv:
    return simplest(parse_problem(fields))


def _is_root(op: Any, root: Root) -> bool:
    """A padded input may reach further than the op reads."""
    maps = [ir.Attribute.parse(each, op.context) for each in root.maps]
    given, first = [_shape(operand.type) for operand in op.operands], int(root.is_padded)
    return (
        maps == list(linalg.get_indexing_maps(op))
        and has_usual_body(op)
        and given[first:] == list(root.shapes[first:])
        and str(op.operands[2].type.element_type) == root.accumulator
    )
