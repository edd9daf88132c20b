"""A constant filter in the order in which a kernel reads it. It runs once, so it is scalar."""

from collections.abc import Callable
from contextlib import ExitStack
from math import prod

from .layer import Layer
from .program import Index, Program


def packed_shape(layer: Layer, width: int, fold: int = 1) -> tuple[int, ...]:
    """Panels of `width` outputs, for each phase and group. What is beyond the filter is zero."""
    down, across = layer.down, layer.across
    panels = down.phases, across.phases, layer.groups, -(-layer.outputs // width)
    return *panels, down.taps, across.taps, -(-layer.inputs // fold), width, fold


def packing_kernel(layer: Layer, width: int, fold: int = 1) -> Program:
    size, given = prod(packed_shape(layer, width, fold)), layer.conv.operands[1]
    out = Program([(prod(given.shape), given.dtype), (1, "i32"), (size, "f32")])
    source, _ballast, _ = out.buffers

    def weight(at: Index, _: Index) -> str:
        value = out.op(f"memref.load {source.name}[{out.value(at)}] : {source.type}")
        wide = f"arith.extf {value} : {source.dtype} to f32"
        return value if source.dtype == "f32" else out.op(wide)

    pack(out, layer, width, fold, weight)
    return out


def pack(
    out: Program, layer: Layer, width: int, fold: int, weight: Callable[[Index, Index], str]
) -> None:
    """Fills the last buffer. `weight` gets a place in the filter, and its output channel."""
    shape, packed = packed_shape(layer, width, fold), out.buffers[-1]
    dtype = packed.dtype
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
            index = sum(i * stride for i, stride in zip(place, layer.w, strict=True))
            return weight(index, group * layer.outputs + place[1])

        zero = out.hoisted(f"arith.constant {0.0 if dtype == 'f32' else 0} : {dtype}")
        value = out.either(out.inside(*zip(place, sizes, strict=True)), dtype, item, zero)
        index = out.value(sum(i * prod(shape[k + 1 :]) for k, i in enumerate(at)))
        out.line(f"memref.store {value}, {packed.name}[{index}] : {packed.type}")
