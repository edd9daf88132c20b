"""A chain of layers in one dispatch, a band at a time. Each keeps the kernel that it has alone.

What passes between two of them lies in a window that slides along it, and so stays in the cache.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, islice
from math import log2, prod
from typing import Any

import numpy as np

from tuner_service.codegen.calls import NodeFamily, Point, function_of
from tuner_service.codegen.family import owner
from tuner_service.codegen.table import Domains
from tuner_service.compiler.emit.tensors import Tensor
from tuner_service.graph.graph import Node
from tuner_service.graph.ops import Banded
from tuner_service.problem import Conv
from tuner_service.records import Pins

from ..builder import Dispatches, Pointer
from ..host import Cpu
from .direct import Direct
from .families import FAMILIES, PIPELINE, LayerKernel
from .floats import FloatKernel, FloatLayer
from .geometry import geometry_of
from .schedule import Schedule, schedule
from .tasks import footprints
from .winograd import Winograd

_CACHE_SHARE = 0.4
_DENSE_CACHES = 6
"""Dense layers prefetch as they multiply, so bands gain only on so many times the L2 cache."""
_MOST_WORK = 1.12
"""The busiest thread's, against an even share. Neighbours both compute their common edge."""
_MOST_ARGUMENTS = 20
"""With the filters' other forms, they fit a dispatch's bindings."""
_LEAST_TILES, _LEAST_ROWS = 4, 3
"""Of a direct kernel's task. A staged one copies the rows around its own again."""


class Bands(NodeFamily[Banded, str]):
    """A `band` is so many KiB of the tensors between. `workgroups` count for each thread."""

    kinds, dtypes, takes_rows = Banded, ("f32",), False

    def __init__(self, node: Node, cpu: Cpu) -> None:
        super().__init__(node)
        self.cpu, self._convs = cpu, [layer.conv for layer in self.operation.layers]
        self._passed = [conv.operands[2].bytes for conv in self._convs[:-1]]
        self._fitting = max(int(_CACHE_SHARE * cpu.l2) // 1024, 1)
        is_dense = all(conv.groups == 1 for conv in self._convs)
        is_large = max(self._passed) >= cpu.l2 * (_DENSE_CACHES if is_dense else 1)
        self.is_predicted = is_large and self.applies() and self._pays()

    def applies(self) -> bool:
        if max(self._passed) < self.cpu.l2 / 2 or len(self.op.inputs) > _MOST_ARGUMENTS:
            return False
        return len(self._stages) == len(self._convs)

    def _pays(self) -> bool:
        """Each band reads all the filters again, so they must stay in the cache too."""
        filters = sum(
            4 * x.filter_size if isinstance(x, Winograd) else layer.conv.operands[1].bytes
            for layer, x in self._stages
        )
        plan, flops = self._schedule(self._fitting, 1), [conv.flops for conv in self._convs]
        shares = (plan.end - plan.first).sum(1) / [prod(x.tasks) for _, x in self._stages]
        work = float((shares @ flops).max() * self.cpu.threads / sum(flops))
        return filters <= self.cpu.l2 / 2 and work <= _MOST_WORK

    @cached_property
    def _stages(self) -> list[tuple[FloatLayer, LayerKernel]]:
        pairs, last = zip(self._convs, self.operation.knobs, strict=True), len(self._passed)
        stages = (
            _stage(conv, self.cpu, dict(knobs), (i > 0, i < last))
            for i, (conv, knobs) in enumerate(pairs)
        )
        return list(filter(None, stages))

    def _schedule(self, band: int, workgroups: int) -> Schedule:
        layers = [footprints(layer.geometry, kernel.tiling) for layer, kernel in self._stages]
        tasks = len(layers[-1][0].start)
        parts = min(self.cpu.workgroups(workgroups), tasks)
        bands = min(-(-sum(self._passed) // (1024 * band * parts)), tasks // parts)
        return schedule(layers, parts, bands)

    def domains(self) -> Domains:
        bands = {self._fitting, -(-self._fitting // 2), 2 * self._fitting}
        return {"band": sorted(bands), "workgroups": [1, 2] if self.cpu.threads > 1 else [1]}

    def cost(self, point: Point) -> float:
        return 1 + abs(log2(point["band"] / self._fitting)) / 10 + point["workgroups"] / 10

    def emit(self, point: Point) -> str:
        host, channels = Dispatches(self.cpu), "_".join(str(x.out_channels) for x in self._convs)
        with function_of(host, self.op) as ((x, *rest), result):
            others = iter(rest)
            arguments = [[x, *islice(others, len(conv.arguments) - 1)] for conv in self._convs]
            out = FloatKernel(host, self._stages[0][0], arguments[0], result)
            self._write(out, arguments, result, self._schedule(**point))
            host.give(out.dispatch(f"bands_{self._convs[0].in_channels}_{channels}"))
        return host.definitions

    def _write(
        self, out: FloatKernel, arguments: list[list[Tensor]], result: Tensor, plan: Schedule
    ) -> None:
        table, (parts, bands, _) = np.concatenate(plan[:-1], -1), plan.first.shape
        constant = f"arith.constant dense<{table.ravel().tolist()}> :"
        entries = out.input(out.host.tensor(constant, [table.size], "i32"))
        *starts, shared = [0, *accumulate(plan.windows)]
        part = out.launch(parts)
        scratch = out.scratch(shared + max(x.scratch_size for _, x in self._stages), "f32")
        with out.loop(part * bands, (part + 1) * bands) as band:
            row, source = entries + band * table.shape[-1], None
            values = (out.as_index(out.load(row + i)) for i in range(table.shape[-1]))
            first, end, base, moved, kept = (list(islice(values, x.shape[-1])) for x in plan[:-1])
            for i, (layer, kernel) in enumerate(self._stages):
                target: Pointer | None = None
                if i < len(starts):
                    window = out.base(scratch + starts[i])
                    with out.loop(0, kept[i], out.lanes) as k:
                        out.store(out.load(window + moved[i] + k, out.lanes), window + k)
                    target = out.base(window + base[i] * -1)
                out.turn_to(layer, arguments[i], result)
                out.source_at, out.result_at, source = source, target, target
                write = kernel.writer(out)
                with out.loop(first[i], end[i]) as task:
                    own = scratch + shared if kernel.scratch_size else None
                    write(own, *out.delinearize(task, kernel.tasks))


def _stage(
    conv: Conv, cpu: Cpu, knobs: Mapping[str, Any], banded: tuple[bool, bool]
) -> tuple[FloatLayer, LayerKernel] | None:
    """Its own kernel, in small tasks that each finish their pixels."""
    if not (shape := geometry_of(conv)) or knobs["pipeline"] != PIPELINE or "transposed" in knobs:
        return None
    if (banded[0] and shape.x.channel != 1) or (banded[1] and shape.y.channel != 1):
        return None
    layer = FloatLayer(conv, replace(shape, banded=banded), replace(cpu, threads=1))
    family: Any = owner([each(layer, Pins()) for each in FAMILIES], dict(knobs))
    kernel = family.point(knobs)
    if isinstance(kernel, Winograd):
        kernel = replace(kernel, staged=True)
    if isinstance(kernel, Direct):
        pixels = cpu.l1 // (4 * max(conv.in_channels, conv.out_channels))
        segment = min(kernel.segment, max(pixels // kernel.rows, _LEAST_TILES) * kernel.rows)
        band = min(kernel.band, max(pixels // segment, _LEAST_ROWS))
        prefetch = any(layer.geometry.streamed)
        kernel = replace(kernel, parts=1, band=band, segment=segment, prefetch=prefetch)
    return layer, kernel
