"""What running a model depends on, beyond its arguments."""

import re
from dataclasses import dataclass, field
from typing import Any

from iree.compiler import ir

# The bindings have no class for this attribute.
_PARAMETER = re.compile(r'#(?:flow|stream)\.parameter\.named<(?:(".*?")::)?("(?:[^"\\]|\\.)*")')


@dataclass(frozen=True)
class Contents:
    computed_in: set[str] = field(default_factory=set)
    """The element types that its ops give results in."""
    parameters: dict[tuple[str, str], tuple[tuple[int, ...], str]] = field(default_factory=dict)
    """The shape and type of each external one, by scope and name."""


def contents_of(preprocessed: str) -> Contents:
    found = Contents()

    def visit(op: Any) -> Any:
        if op.name.startswith(("linalg.", "iree_linalg_ext.")):
            found.computed_in.update(_tensor(result.type)[1] for result in op.results)
        for name in "initial_value", "value":
            attribute = op.attributes[name] if name in op.attributes else None  # noqa: SIM401
            if match := _PARAMETER.match(str(attribute)):
                scope, key = (ir.Attribute.parse(text or '""').value for text in match.groups())
                found.parameters[scope, key] = _tensor(attribute.type)
        return ir.WalkResult.ADVANCE

    with ir.Context():
        module = ir.Module.parse(preprocessed)
        module.operation.walk(visit)
    return found


def _tensor(kind: Any) -> tuple[tuple[int, ...], str]:
    return tuple(getattr(kind, "shape", ())), str(getattr(kind, "element_type", kind))
