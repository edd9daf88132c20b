"""The entry that replaces an 8-bit layer with its kernel's dispatches."""

from dataclasses import fields
from functools import partial
from math import prod

from tuner_service.compiler.emit.tensors import Tensor
from tuner_service.compiler.inject import Replacement
from tuner_service.compiler.whole import arguments_of, result_of, whole_entry
from tuner_service.problem import Conv, layouts
from tuner_service.records import Entry

from ..depthwise import Depthwise
from ..direct import Direct
from ..entries import Design
from ..packing import packed_shape
from ..winograd import Winograd
from . import schemes
from .filters import packing_kernel, summing_kernel
from .numbers import Integers
from .table import Table
from .words import Words


def entry(conv: Conv, words: Words, design: Design) -> Entry:
    out, table, arguments, result = Replacement(), Table(words), arguments_of(conv), result_of(conv)
    x, w, *extras = arguments
    steps = [(each.role, step) for each in conv.operands for step in each.steps if step.tensor]
    kinds = ["w" if role == "w" else "y" if s.tensor == "full" else "" for role, s in steps]
    zeros, residuals, small = (
        [tensor for tensor, kind in zip(extras, kinds, strict=True) if kind == wanted]
        for wanted in ("w", "y", "")
    )
    if isinstance(design, Winograd):
        design = schemes.Winograd(*(getattr(design, field.name) for field in fields(design)))
    ahead = partial(out.dispatch, dtype="i32", constant=conv.constant_filter)

    def ballast(size: int) -> Tensor:
        return out.ballast(size if conv.constant_filter else 1)

    with out.function(arguments, result):
        width = design.lanes if isinstance(design, Depthwise) else design.width
        fold = design.fold if isinstance(design, Direct) else 1
        size = prod(packed_shape(words.view, width, fold))
        inputs = [w, *zeros, ballast(size)]
        packed = ahead("pack", packing_kernel(words, width, fold), inputs, [size])
        if table.corrects:
            small.append(ahead("sum_filter", summing_kernel(words), [w], [conv.out_channels]))
        values = ahead("table", table.kernel(), small, table.rows[-1:])
        x, source = _filled(out, words, x), 0
        if isinstance(design, Winograd):
            size = prod(design.packed)
            packed = ahead(
                "transform_filter", design.filter_kernel(), [packed, ballast(size)], [size]
            )
            if source := design.transformed:
                design.write_transform(kernel := Integers(table, design.lanes, 0, source))
                x = out.dispatch("transform_input", kernel, [x, values], [source], "i32")
        design.write(kernel := Integers(table, design.lanes, size, design.scratch, source))
        inputs, scratch = [x, values, packed, *residuals], design.scratch
        out.give(out.dispatch("layer", kernel, inputs, result.shape, result.dtype, scratch=scratch))
    return whole_entry(conv, out.definitions)


def _filled(out: Replacement, words: Words, x: Tensor) -> Tensor:
    """The added channels meet weights of zero."""
    if not (added := words.filled.inputs - words.layer.inputs):
        return x
    # IREE fails to compile an op that writes into two paddings at once.
    x = out.tensor(f"util.optimization_barrier {x.name} :", x.shape, x.dtype)
    sizes, layout = words.conv.sizes("x"), words.conv.input_layout
    axes = layouts.with_group(layout) if words.layer.groups > 1 else layout
    high = [added * (axis == "C") for axis in axes]
    return out.pad(out.reshape(x, [sizes[axis] for axis in axes]), [0] * len(axes), high)
