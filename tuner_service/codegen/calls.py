"""The kernels of a plan's nodes, and the function that its lowering calls for each."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Generic, TypeVar, cast

from tuner_service.compiler.emit.tensors import Tensor
from tuner_service.compiler.inject import Replacement
from tuner_service.graph.graph import Node
from tuner_service.records import Knobs

from .family import Code, KernelFamily, by_cost, owner

Op = TypeVar("Op")
Point = dict[str, int]


@contextmanager
def function_of(out: Replacement, node: Node) -> Iterator[tuple[list[Tensor], Tensor]]:
    """Gives its inputs and its result. One that lies in wider rows is an argument too, and last."""
    values = *node.inputs, node.output
    *inputs, result = (Tensor(f"%arg{i}", v.stored, v.dtype) for i, v in enumerate(values))
    with out.function([*inputs, *[result] * bool(node.output.rows)], result, node.sizes):
        yield inputs, result


class NodeFamily(KernelFamily[Node, Point, Code], Generic[Op, Code]):
    """The kernels of an op between layers."""

    kinds: ClassVar[Any]
    """The classes of op that it takes."""
    dtypes: ClassVar[Sequence[str]]
    takes_rows: ClassVar[bool]
    """Whether its values may lie in wider rows."""
    is_predicted = True
    """Otherwise only knobs that won a race are used."""
    point_type = dict

    @property
    def operation(self) -> Op:
        return cast(Op, self.op.op)

    @classmethod
    def takes(cls, node: Node) -> bool:
        return isinstance(node.op, cls.kinds) and all(
            value.size and value.dtype in cls.dtypes and (cls.takes_rows or not value.rows)
            for value in node.inputs + node.outputs
        )


def families_for(kinds: Iterable[Any], node: Node, hardware: object) -> list[Any]:
    return [family(node, hardware) for family in kinds if family.takes(node)]


def emitted(families: Sequence[Any], knobs: Knobs | None = None) -> Any:
    """The code of these knobs, if they are a point, or else of the cheapest. None without any."""
    if not (points := by_cost(families)):
        return None
    knobs = points[points.index(knobs) if knobs and knobs in points else 0]
    return (family := owner(families, knobs)).emit(family.point(knobs))
