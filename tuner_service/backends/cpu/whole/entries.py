"""The entry that replaces a layer with its kernel's dispatches."""

from collections.abc import Sequence
from math import prod

from tuner_service.compiler.emit.steps import apply_steps
from tuner_service.compiler.emit.tensors import Tensor
from tuner_service.compiler.inject import Replacement
from tuner_service.compiler.whole import arguments_of, result_of, whole_entry
from tuner_service.records import Entry

from .depthwise import Depthwise
from .direct import Direct
from .numbers import Floats
from .packing import packed_shape, packing_kernel
from .winograd import Winograd

Design = Direct | Depthwise | Winograd


def entry(design: Design) -> Entry:
    conv, out = design.layer.conv, Replacement()
    arguments, result = arguments_of(conv), result_of(conv)
    x, w, *extras = arguments
    before, between = (sum(bool(s.tensor) for s in each.steps) for each in conv.operands[:2])
    with out.function(arguments, result):
        w = _packed(out, design, apply_steps(out, conv.operands[1], w, iter(extras[before:])))
        steps, source = [*extras[:before], *extras[before + between :]], 0
        if isinstance(design, Winograd) and (source := design.transformed):
            x = _transformed(out, design, x, steps[:before])
        kernel = Floats(design.layer, design.lanes, w.shape[0], design.scratch, source)
        design.write(kernel)
        out.give(
            out.dispatch(
                "layer", kernel, [x, w, *steps], result.shape, result.dtype, scratch=design.scratch
            )
        )
    return whole_entry(conv, out.definitions)


def _packed(out: Replacement, design: Design, w: Tensor) -> Tensor:
    width = design.lanes if isinstance(design, Depthwise) else design.width
    panels = design.layer, width, design.fold if isinstance(design, Direct) else 1
    size = prod(packed_shape(*panels))
    w = out.dispatch(
        "pack", packing_kernel(*panels), [w, out.ballast(size)], [size], "f32", constant=True
    )
    if isinstance(design, Winograd):
        kernel, size = design.filter_kernel(), prod(design.packed)
        inputs = [w, out.ballast(size)]
        w = out.dispatch("transform_filter", kernel, inputs, [size], "f32", constant=True)
    return w


def _transformed(out: Replacement, design: Winograd, x: Tensor, steps: Sequence[Tensor]) -> Tensor:
    kernel = Floats(design.layer, design.lanes, 0, design.transformed)
    design.write_transform(kernel)
    return out.dispatch("transform_input", kernel, [x, *steps], [design.transformed], kernel.dtype)
