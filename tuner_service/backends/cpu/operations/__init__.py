"""Kernels for the ops between a model's layers, where IREE's own code is slow."""

from typing import Any

from tuner_service.codegen.family import by_cost, owner
from tuner_service.graph.graph import Node
from tuner_service.records import Target

from ..host import Cpu
from .attention import Attention
from .family import OperationFamily
from .moves import Part, Transpose
from .product import Product
from .recurrence import Recurrence
from .reductions import GroupNorm, LayerNorm, Softmax, Sum
from .windows import Pool, Resample

FAMILIES = (
    Attention,
    GroupNorm,
    LayerNorm,
    Part,
    Pool,
    Product,
    Recurrence,
    Resample,
    Softmax,
    Sum,
    Transpose,
)


def families_of(node: Node, target: Target) -> list[OperationFamily[Any]]:
    return [family(node, Cpu.of(target)) for family in FAMILIES if family.takes(node)]


def definitions(node: Node, target: Target) -> str | None:
    """Of the cheapest kernel, if there is one."""
    if not (points := by_cost(families := families_of(node, target))):
        return None
    family = owner(families, points[0])
    return family.emit(family.point(points[0]))
