"""Works around a fault in IREE's stream dialect.

Its `PropagateCloneableOps` replaces a copy of any result of a dispatch that reads no tensor with
that dispatch's first result. Constants that are computed at load are stored by such a copy.
"""

from typing import Any

from iree.compiler import ir

from .reading import walk


def guard_later_results(module: Any) -> bool:
    """At the phase `flow`."""
    callers = (op.operation for op in module.body if not op.operation.name.endswith(".executable"))
    exposed = [
        result
        for op in (op for each in callers for op in walk(each) if op.name == "flow.dispatch")
        if not any(isinstance(each.type, ir.RankedTensorType) for each in op.operands)
        for result in list(op.results)[1:]
    ]
    for result in exposed:
        with module.context, ir.InsertionPoint.after(result.owner), result.owner.location:
            barrier = ir.Operation.create("util.optimization_barrier", [result.type], [result])
            result.replace_all_uses_except(barrier.result, barrier)
    return bool(exposed)
