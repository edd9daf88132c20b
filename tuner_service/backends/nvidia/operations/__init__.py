"""Kernels for the ops between a model's layers."""

from tuner_service.codegen.calls import emitted, families_for, function_of
from tuner_service.graph.graph import Node

from ..kernels.chip import Chip
from ..kernels.dispatches import Launcher
from .attention import Attention
from .pointwise import Chain, Move, Transpose
from .reductions import Normalize, Softmax, Sum
from .windows import Pool, Resample

FAMILIES = Attention, Chain, Move, Normalize, Pool, Resample, Softmax, Sum, Transpose


def definitions(node: Node, chip: Chip) -> str | None:
    """Of the cheapest kernel, if there is one."""
    if not (dispatch := emitted(families_for(FAMILIES, node, chip))):
        return None
    with function_of(out := Launcher(), node) as (inputs, result):
        out.give(out.compute([dispatch], inputs, result))
    return out.text
