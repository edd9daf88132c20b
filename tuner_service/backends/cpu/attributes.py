"""IREE's CPU configs as text: its bindings can neither build nor read them."""

import re
from collections.abc import Sequence
from typing import Any

from tuner_service.compiler.text import commas

_LEVELS = ("distribution", "vector_common_parallel", "vector_reduction")


def lowering_config(levels: Sequence[list[int]]) -> str:
    return f"#iree_cpu.lowering_config<{commas(map('{} = {}'.format, _LEVELS, levels))}>"


def pipeline(name: str) -> str:
    return f"#iree_cpu.pipeline<{name}>"


def describe(lowering: object, translation: object) -> dict[str, Any]:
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
