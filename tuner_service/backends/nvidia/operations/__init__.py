"""Kernels for the ops between a model's layers."""

from typing import Any

from tuner_service.codegen.calls import function_of
from tuner_service.codegen.family import by_cost, owner
from tuner_service.graph.graph import Node

from ..kernels.chip import Chip
from ..kernels.dispatches import Launcher
from .attention import Attention
from .family import OperationFamily
from .pointwise import Chain, Move, Transpose
from .reductions import Normalize, Softmax, Sum
from .windows import Pool, Resample

FAMILIES = Attention, Chain, Move, Normalize, Pool, Resample, Softmax, Sum, Transpose


def families_of(node: Node, chip: Chip) -> list[OperationFamily[Any]]:
    return [family(node, chip) for family in FAMILIES if family.takes(node)]


def definitions(node: Node, chip: Chip) -> str | None:
    """Of the cheapest kernel, if there is one."""
    if not (points := by_cost(families := families_of(node, chip))):
        return None
    family = owner(families, points[0])
    with function_of(out := Launcher(), node) as (inputs, result):
        out.give(out.compute([family.emit(family.point(points[0]))], inputs, result))
    return out.text
