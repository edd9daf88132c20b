"""A constant filter in the order in which a kernel reads it. It runs once, so it is scalar."""

from contextlib import ExitStack
from math import prod

from tuner_service.compiler.text import literal, widening

from .layer import Layer
from .program import Program


def packed_shape(layer: Layer, width: int, fold: int = 1) -> tuple[int, ...]:
    """Panels of `width` outputs, for each phase and group. What is beyond the filter is zero."""
    down, across = layer.down, layer.across
    panels = down.phases, across.phases, layer.groups, -(-layer.outputs // width)
    return *panels, down.taps, across.taps, -(-layer.inputs // fold), width, fold


def packing_kernel(layer: Layer, width: int, fold: int = 1, dtype: str = "f32") -> Program:
    shape, given = packed_shape(layer, width, fold), layer.conv.operands[1]
    out = Program([(prod(given.shape), given.dtype), (1, "i32"), (prod(shape), dtype)])
    source, _ballast, packed = out.buffers
    with ExitStack() as nest:
        at = [nest.enter_context(out.each(0, size)) for size in shape]
        *phases, group, panel, down, across, step, lane, within = at
        axes = layer.down, layer.across
        taps = [
            axis.first_tap(out, phase) + tap * axis.phases
            for axis, phase, tap in zip(axes, phases, (down, across), strict=True)
        ]
        place = [group, panel * width + lane, step * fold + within, *taps]
        sizes = layer.groups, layer.outputs, layer.inputs, *(axis.kernel for axis in axes)

        def item() -> str:
            index = out.value(sum(i * stride for i, stride in zip(place, layer.w, strict=True)))
            value = out.op(f"memref.load {source.name}[{index}] : {source.type}")
            cast = f"{widening(source.dtype)} {value} : {source.dtype} to {dtype}"
            return value if source.dtype == dtype else out.op(cast)

        zero = out.hoisted(f"arith.constant {literal(0, dtype)} : {dtype}")
        value = out.either(out.inside(*zip(place, sizes, strict=True)), dtype, item, zero)
        index = out.value(sum(i * prod(shape[k + 1 :]) for k, i in enumerate(at)))
        out.line(f"memref.store {value}, {packed.name}[{index}] : {packed.type}")
    return out
