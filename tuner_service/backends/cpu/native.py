"""Distribution and vector tiles for IREE's own CPU pipelines."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import iree_codegen

from tuner_service.compiler import matchers
from tuner_service.compiler.dispatches import Dispatch, annotate
from tuner_service.compiler.matchers import OP
from tuner_service.compiler.text import affine_map, commas
from tuner_service.records import Candidate, Entry, Knobs

from .host import Vectors

_PIPELINES = {"convolution": "ConvTileAndDecomposeExpert", "contraction": "DoubleTilingExpert"}
_LEVELS = ("distribution", "vector_common_parallel", "vector_reduction")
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

    def points(self) -> Iterator[Knobs]:
        """Those that fill the registers best come first."""
        sizes = [1 if loop is None else self._dispatch.bounds[loop] for loop in self._loops]
        lanes, room = self._cpu.lanes, self._cpu.lanes * self._cpu.registers
        tiles = product(*(_divisors(size, 4 * lanes) for size in sizes[:2]))
        fitting = [tile for tile in tiles if tile[0] * tile[1] <= room]
        fitting.sort(key=lambda tile: (abs(tile[0] * tile[1] - room // 4), abs(tile[0] - tile[1])))
        for (pixels, channels), depth in product(fitting[:16], _divisors(sizes[2], 4)):
            for spread in (4, 1):
                yield {
                    "pipeline": _PIPELINES[self._dispatch.kind],
                    "pixel_tile": pixels,
                    "channel_tile": channels,
                    "reduction_tile": depth,
                    "workgroup_channels": channels * _divisors(sizes[1] // channels, spread)[-1],
                }

    def candidate(self, knobs: Knobs) -> Candidate:
        bounds, summed = self._dispatch.bounds, self._dispatch.reductions
        chosen = knobs["pixel_tile"], knobs["channel_tile"], knobs["reduction_tile"]
        tiles = [dict(zip(self._loops, chosen, strict=True)).get(i, 1) for i in range(len(bounds))]
        pixels, channels, _ = self._loops
        wide = {pixels: bounds[pixels or 0], channels: knobs["workgroup_channels"]}
        levels = (
            [0 if i in summed else wide.get(i, 1) for i in range(len(bounds))],
            [0 if i in summed else tile for i, tile in enumerate(tiles)],
            [tile if i in summed else 0 for i, tile in enumerate(tiles)],
        )
        with self._dispatch.module.context:
            listed = commas(map("{} = {}".format, _LEVELS, levels))
            lowering = ir.Attribute.parse(f"#iree_cpu.lowering_config<{listed}>")
            pipeline = ir.Attribute.parse(f"#iree_cpu.pipeline<{knobs['pipeline']}>")
            translation = iree_codegen.TranslationInfoAttr.get(pipeline)
            info = iree_codegen.CompilationInfoAttr.get(lowering, translation)
        return Candidate(knobs, (self._entry(info),), describe(lowering, translation))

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


def describe(lowering: object, translation: object) -> dict[str, Any]:
    """IREE's bindings have no properties for a CPU config, so this reads its text."""
    levels = {
        name: [int(size) for size in re.findall(r"\d+", sizes)]
        for name, sizes in re.findall(r"(\w+) = \[([^a-z]*)\]", str(lowering))
    }
    name = re.search(r"pipeline<(\w+)>", str(translation))
    return config(name[1] if name else "default", **levels)


def config(pipeline: str, **levels: Any) -> dict[str, Any]:
    """With the fields that a GPU config has."""
    unused = ("subgroup", "subgroup_m_count", "subgroup_n_count", "mma_kind")
    return {
        "pipeline": pipeline,
        "workgroup": levels.get("distribution", []),
        "reduction": levels.get("vector_reduction", []),
        "workgroup_size": [1, 1, 1],
        **dict.fromkeys(unused),
        **levels,
    }


def _without_first_loop(indexing: Any) -> str:
    def lower(index: object) -> str:
        return re.sub(r"d(\d+)", lambda dim: f"d{int(dim[1]) - 1}", str(index))

    kept = [index for index in indexing.results if str(index) != "d0"]
    return affine_map(indexing.n_dims - 1, map(lower, kept))


def _divisors(size: int, most: int) -> list[int]:
    return [tile for tile in range(1, min(size, most) + 1) if size % tile == 0]
