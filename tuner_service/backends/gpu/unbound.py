"""The attributes that IREE's bindings can neither build nor read, as text."""

import json
from collections.abc import Sequence
from typing import Any

from iree.compiler import ir


def direct_loads(context: Any) -> Any:
    """How both operands get to shared memory."""
    load = "#iree_gpu.use_global_load_dma"
    return ir.Attribute.parse(f"[{load}, {load}]", context)


def turned_grid(units: int, context: Any) -> Any:
    """IREE uses only the product of its two counts, of dies and of units on each."""
    return ir.Attribute.parse(f"#iree_gpu.conditional_transpose<1, {units}>", context)


def tiled_info(
    levels: Sequence[Sequence[int]], pipeline: str, threads: Sequence[int], context: Any
) -> Any:
    """A `compilation_info` with IREE's older config, a list of tile sizes for each level."""
    return ir.Attribute.parse(
        "#iree_codegen.compilation_info<"
        f"lowering_config = #iree_codegen.lowering_config<tile_sizes = {levels}>, "
        f"translation_info = <pipeline = {pipeline} workgroup_size = {threads}>>",
        context,
    )


def tile_levels(lowering: Any) -> dict[str, list[int]]:
    """Of that older config."""
    levels = json.JSONDecoder().raw_decode(argument(lowering).removeprefix("tile_sizes = "))[0]
    return dict(zip(("workgroup", "thread", "reduction"), levels, strict=False))


def argument(attribute: Any) -> str:
    """What stands between its angle brackets, such as the name of an intrinsic or a pipeline."""
    return str(attribute).partition("<")[2].removesuffix(">")
