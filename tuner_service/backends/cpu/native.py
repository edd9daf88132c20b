"""Distribution and vector tiles for IREE's own CPU pipelines."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import iree_codegen

from tuner_service.compiler import matchers
from tuner_service.compiler.dispatches import Dispatch, annotate
from tuner_service.compiler.matchers import OP
from tuner_service.compiler.text import commas
from tuner_service.records import Candidate, Entry

from . import attributes
from .host import Vectors
from .knobs import NativeKnobs, plain

_PIPELINES = {"convolution": "ConvTileAndDecomposeExpert", "contraction": "DoubleTilingExpert"}
_RESTORE_BATCH = "iree-codegen-insert-batch-dim-for-batchless-conv"


class NativeTiles:
    """Tiles one loop over pixels and one over channels; the others go one at a time."""

    def __init__(self, dispatch: Dispatch, cpu: Vectors) -> None:
        self._dispatch, self._cpu = dispatch, cpu
        dims = dispatch.dims
        roles = ("output_image", "output_channel") if "depth" in dims else ("m", "n")
        pixels, channels = dims[roles[0]], dims[roles[1]] or dims.get("depth", [])
        summed = dims.get("input_channel", dims.get("k", []))
        self._loops = [each[-1] if each else None for each in (pixels, channels, summed)]

    def points(self, split_k: int | None) -> Iterator[NativeKnobs]:
        """Those that fill the registers best come first."""
        sizes = [1 if loop is None else self._dispatch.bounds[loop] for loop in self._loops]
        lanes, room = self._cpu.lanes, self._cpu.lanes * self._cpu.registers
        tiles = product(*(_divisors(size, 4 * lanes) for size in sizes[:2]))
        fitting = [tile for tile in tiles if tile[0] * tile[1] <= room]
        fitting.sort(key=lambda tile: (abs(tile[0] * tile[1] - room // 4), abs(tile[0] - tile[1])))
        pipeline = _PIPELINES[self._dispatch.kind]
        for (pixels, channels), depth in product(fitting[:16], _divisors(sizes[2], 4)):
            for spread in (4, 1):
                wide = channels * _divisors(sizes[1] // channels, spread)[-1]
                yield NativeKnobs(pipeline, pixels, channels, depth, wide, split_k)

    def candidate(self, knobs: NativeKnobs) -> Candidate:
        bounds, summed = self._dispatch.bounds, self._dispatch.reductions
        chosen = knobs.pixel_tile, knobs.channel_tile, knobs.reduction_tile
        tiles = [dict(zip(self._loops, chosen, strict=True)).get(i, 1) for i in range(len(bounds))]
        pixels, channels, _ = self._loops
        wide = {pixels: bounds[pixels or 0], channels: knobs.workgroup_channels}
        levels = (
            [0 if i in summed else wide.get(i, 1) for i in range(len(bounds))],
            [0 if i in summed else tile for i, tile in enumerate(tiles)],
            [tile if i in summed else 0 for i, tile in enumerate(tiles)],
        )
        with self._dispatch.module.context:
            lowering = ir.Attribute.parse(attributes.lowering_config(levels))
            pipeline = ir.Attribute.parse(attributes.pipeline(knobs.pipeline))
            translation = iree_codegen.TranslationInfoAttr.get(pipeline)
            info = iree_codegen.CompilationInfoAttr.get(lowering, translation)
        config = attributes.describe(lowering, translation)
        return Candidate(plain(knobs), (self._entry(info),), config)

    def _entry(self, info: object) -> Entry:
        """IREE folds a batch of 1, applies the spec, then rebuilds the op without its config.

        So such an op is matched in its folded form, and rebuilt before it is configured.
        """
        dispatch = self._dispatch
        if dispatch.kind != "convolution" or dispatch.bounds[0] != 1:
            return dispatch.entry(info)
        sizes = {
            role: [dispatch.bounds[loop] for loop in loops if loop]
            for role, loops in dispatch.dims.items()
        }
        folded = [_without_first_loop(each) for each in dispatch.maps]
        maps = commas(f"affine_map<{each}>" for each in dispatch.maps)
        config = (
            f"%functions = transform.get_parent_op %ops <isolated_from_above, deduplicate>"
            f" : ({OP}) -> {OP}\n"
            f'%rebuilt = transform.apply_registered_pass "{_RESTORE_BATCH}" to %functions'
            f" : ({OP}) -> {OP}\n"
            f"transform.foreach %rebuilt : {OP} {{\n^bb0(%function: {OP}):\n"
            f"%batched = transform.structured.match attributes {{indexing_maps = [{maps}]}}"
            f" in %function : ({OP}) -> {OP}\n{annotate('%batched', info)}}}\n"
        )
        matcher = matchers.linalg_op(dispatch.kind, dispatch.dtypes, folded, sizes)
        return replace(dispatch.entry(info), matcher=matcher, config=config)


def _without_first_loop(indexing: Any) -> str:
    with indexing.context:
        first, *rest = map(ir.AffineDimExpr.get, range(indexing.n_dims))
        lower = ir.AffineMap.get(len(rest), 0, [ir.AffineConstantExpr.get(0), first, *rest[:-1]])
        kept = [index.compose(lower) for index in indexing.results if index != first]
        return f"affine_map<{ir.AffineMap.get(len(rest), 0, kept)}>"


def _divisors(size: int, most: int) -> list[int]:
    return [tile for tile in range(1, min(size, most) + 1) if size % tile == 0]
