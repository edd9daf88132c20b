"""A depthwise layer and the 1x1s around it in one dispatch, a band of rows at a time.

What passes between them stays in the cache. Each thread takes a run of bands, and keeps the rows
that two of them share.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice, pairwise
from math import log2
from typing import Any

from tuner_service.codegen.calls import NodeFamily, Point, function_of
from tuner_service.codegen.table import Domains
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
from .geometry import Geometry, geometry_of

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


class Bands(NodeFamily[Banded, str]):
    """A `band` is so many rows, and `workgroups` count for each thread."""

    kinds, dtypes, takes_rows = Banded, ("f32",), False

    def __init__(self, node: Node, cpu: Cpu) -> None:
        super().__init__(node)
        self.cpu, self._convs = cpu, [layer.conv for layer in self.operation.layers]
        pairs = zip(self._convs, self.operation.knobs, strict=True)
        self._stages = [each for conv, x in pairs if (each := _point_of(conv, cpu, dict(x)))]
        self._places = [i for i, (_, x) in enumerate(self._stages) if isinstance(x, Depthwise)]
        passed = [(one.operands[2], other.operands[0]) for one, other in pairwise(self._convs)]
        self._passed = max(y.bytes for y, _ in passed) * all(y.shape == x.shape for y, x in passed)
        rows = min((layer.geometry.down.size for layer, _ in self._stages), default=0)
        # Each row reads all the filters again.
        fits = sum(conv.operands[1].bytes for conv in self._convs) <= cpu.l2 / 2
        self.is_predicted = self._passed >= cpu.l2 and fits and rows >= _LEAST_ROWS * cpu.threads

    def applies(self) -> bool:
        has_tiles = len(self._stages) == len(self._convs) and len(self._places) == 1
        return has_tiles and self._passed >= self.cpu.l2 / 2

    @property
    def _shape(self) -> Geometry:
        return self._stages[self._places[0]][0].geometry

    @property
    def _rows(self) -> tuple[int, int]:
        """The elements of a row that is kept, ahead of the depthwise layer and behind it."""
        (place,), shape = self._places, self._shape
        return shape.x.row * (place > 0), shape.y.row * (place + 1 < len(self._stages))

    @property
    def _fitting(self) -> int:
        (wide, narrow), down = self._rows, self._shape.down
        room = _CACHE_SHARE * self.cpu.l2 / 4 - (down.span(1) - down.stride) * wide
        return max(int(room // (down.stride * wide + narrow)), 1)

    def domains(self) -> Domains:
        bands = {self._fitting, -(-self._fitting // 2), 2 * self._fitting}
        return {"band": sorted(bands), "workgroups": [1, 2] if self.cpu.threads > 1 else [1]}

    def cost(self, point: Point) -> float:
        """Each workgroup computes the rows at its edges again."""
        return 1 + abs(log2(point["band"] / self._fitting)) / 10 + point["workgroups"] / 10

    def emit(self, point: Point) -> str:
        host, channels = Dispatches(self.cpu), "_".join(str(x.out_channels) for x in self._convs)
        with function_of(host, self.op) as ((x, *rest), result):
            others = iter(rest)
            stages = [
                _Stage(layer, tile, [x, *islice(others, len(layer.conv.arguments) - 1)], result)
                for layer, tile in self._stages
            ]
            out = FloatKernel(host, stages[0].layer, stages[0].arguments, result)
            _write(out, stages, self._places[0], *self._rows, **point)
            host.give(out.dispatch(f"bands_{self._convs[0].in_channels}_{channels}"))
        return host.definitions


def _point_of(conv: Conv, cpu: Cpu, knobs: Mapping[str, Any]) -> tuple[FloatLayer, Any] | None:
    """With the register tile that the layer has by itself."""
    shape = geometry_of(conv, by_rows=True)
    if not (shape and conv.constant_filter and shape.x.channel == shape.y.channel == 1):
        return None
    if knobs["pipeline"] != PIPELINE or shape.down.size <= cpu.threads:
        return None
    layer, rows = FloatLayer(conv, shape, cpu), knobs["rows"]
    if knobs["algorithm"] == "depthwise":
        return layer, Depthwise(shape, cpu, rows)
    if not (shape.down.is_pointwise and shape.across.is_pointwise) or layer.needs_conversion:
        return None
    tile = {name: knobs[name] for name in ("rows", "vectors", "fold", "unroll")}
    return layer, Direct(shape, cpu, segment=-(-shape.across.size // rows) * rows, **tile)


def _write(
    out: FloatKernel,
    stages: list[_Stage],
    place: int,
    wide: int,
    narrow: int,
    band: int,
    workgroups: int,
) -> None:
    for stage in stages:
        out.turn_to(stage.layer, stage.arguments, stage.result)
        stage.w = stage.point.panels_of(out)
    before, middle, after = stages[:place], stages[place], stages[place + 1 :]
    shape, down = middle.layer.geometry, middle.layer.geometry.down

    def run(stage: _Stage, image: Index, rows: tuple[Index, Index], x: Any, y: Any) -> None:
        out.turn_to(stage.layer, stage.arguments, stage.result)
        out.source_at, out.result_at = x, y
        with out.loop(*rows) as row:
            stage.point.write_row(out, stage.w, image, row)

    parts = min(out.cpu.workgroups(workgroups), down.size)
    with out.parallel((shape.batch, parts), out.cpu.workgroups(workgroups)) as (image, part):
        scratch = out.scratch(down.span(band) * wide + band * narrow + LINE, "f32")
        start, end = out.share(part, parts, down.size)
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
