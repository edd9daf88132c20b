"""A depthwise layer and the 1x1s around it in one dispatch, a band of rows at a time.

What passes between them stays in the cache. Each thread takes a run of bands, and keeps the rows
that two of them share.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Any

from tuner_service.codegen.calls import function_of
from tuner_service.compiler.emit.tensors import Tensor
from tuner_service.graph.graph import Node
from tuner_service.graph.ops import Banded
from tuner_service.problem import Conv

from ..builder import Dispatches, Index, Pointer
from ..host import Cpu
from ..microkernel import LINE
from .depthwise import Depthwise
from .direct import Direct
from .families import PIPELINE
from .floats import FloatKernel, FloatLayer
from .geometry import geometry_of

_CACHE_SHARE = 0.4
_LEAST_ROWS = 7
"""For each thread. With fewer, too many are computed by two."""


@dataclass
class _Stage:
    layer: FloatLayer
    point: Any
    arguments: list[Tensor]
    result: Tensor
    w: Pointer | None = None


def banded(node: Node, op: Banded, cpu: Cpu) -> str | None:
    """None unless all that it would keep in the cache outgrows that."""
    convs = [layer.conv for layer in op.layers]
    if any(value.rows or value.dtype != "f32" for value in (*node.inputs, node.output)):
        return None
    passed = [(one.operands[2], other.operands[0]) for one, other in pairwise(convs)]
    if any(y.shape != x.shape or y.bytes < cpu.l2 for y, x in passed):
        return None
    host, stages = Dispatches(cpu), []
    with function_of(host, node) as ((x, *rest), result):
        others = iter(rest)
        for conv, knobs in zip(convs, op.knobs, strict=True):
            if not (found := _point_of(conv, cpu, dict(knobs))):
                return None
            stages.append(_Stage(*found, [x, *islice(others, len(conv.arguments) - 1)], result))
        if sum(isinstance(each.point, Depthwise) for each in stages) != 1:
            return None
        out = FloatKernel(host, stages[0].layer, stages[0].arguments, result)
        _write(out, stages)
        channels = "_".join(str(conv.out_channels) for conv in convs)
        host.give(out.dispatch(f"bands_{convs[0].in_channels}_{channels}"))
    return host.definitions


def _point_of(conv: Conv, cpu: Cpu, knobs: Mapping[str, Any]) -> tuple[FloatLayer, Any] | None:
    """With the register tile that the layer has by itself."""
    shape = geometry_of(conv, by_rows=True)
    if not (shape and conv.constant_filter and shape.x.channel == shape.y.channel == 1):
        return None
    if knobs["pipeline"] != PIPELINE or shape.down.size < _LEAST_ROWS * cpu.threads:
        return None
    layer, rows = FloatLayer(conv, shape, cpu), knobs["rows"]
    if knobs["algorithm"] == "depthwise":
        return layer, Depthwise(shape, cpu, rows)
    if not (shape.down.is_pointwise and shape.across.is_pointwise) or layer.needs_conversion:
        return None
    tile = {name: knobs[name] for name in ("rows", "vectors", "fold", "unroll")}
    return layer, Direct(shape, cpu, segment=-(-shape.across.size // rows) * rows, **tile)


def _write(out: FloatKernel, stages: list[_Stage]) -> None:
    for stage in stages:
        out.turn_to(stage.layer, stage.arguments, stage.result)
        stage.w = stage.point.panels_of(out)
    place = next(i for i, each in enumerate(stages) if isinstance(each.point, Depthwise))
    before, middle, after = stages[:place], stages[place], stages[place + 1 :]
    shape, down = middle.layer.geometry, middle.layer.geometry.down
    wide, narrow = shape.x.row * bool(before), shape.y.row * bool(after)
    room = _CACHE_SHARE * out.cpu.l2 / 4 - (down.span(1) - down.stride) * wide
    band = max(int(room // (down.stride * wide + narrow)), 1)

    def run(stage: _Stage, image: Index, rows: tuple[Index, Index], x: Any, y: Any) -> None:
        out.turn_to(stage.layer, stage.arguments, stage.result)
        out.source_at, out.result_at = x, y
        with out.loop(*rows) as row:
            stage.point.write_row(out, stage.w, image, row)

    threads = min(out.cpu.threads, down.size)
    with out.parallel((shape.batch, threads), out.cpu.threads) as (image, part):
        scratch = out.scratch(down.span(band) * wide + band * narrow + LINE, "f32")
        start, end = out.share(part, threads, down.size)
        with out.loop(start, end, band) as first:
            last, top = out.min(first + band, end), first * down.stride + down.reach[0]
            x = out.base(scratch + shape.x.at(image, top, 0) * -1) if before else None
            y = scratch + down.span(band) * wide + shape.y.at(image, first, 0) * -1
            for stage in before:
                shared = out.min(first - start, 1) * max(down.span(1) - down.stride, 0)
                with out.loop(0, shared * wide, out.lanes) as i:
                    out.store(
                        out.load(scratch + band * down.stride * wide + i, out.lanes), scratch + i
                    )
                bottom = out.min((last - 1) * down.stride + down.reach[1] + 1, down.source)
                run(stage, image, (out.max(top + shared, 0), bottom), None, x)
            run(middle, image, (first, last), x, out.base(y) if after else None)
            for stage in after:
                run(stage, image, (first, last), out.base(y), None)
