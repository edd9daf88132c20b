"""What the families of the ops between layers share: most are one pass over rows of memory."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import ClassVar

from tuner_service.codegen.calls import NodeFamily, Op, Point, function_of
from tuner_service.codegen.table import Domains
from tuner_service.graph.graph import Node
from tuner_service.problem.sizes import nominal

from ..builder import Builder, Dispatches, Index, Pointer
from ..host import Cpu

LOWEST = -3.4028234e38
SHORTEST_ROW = 4
"""Of contiguous elements that are treated alike. IREE does better on shorter ones."""


class OperationKernel(Builder):
    def __init__(self, host: Dispatches, point: Point) -> None:
        super().__init__(host)
        self.point, self.strip = point, point.get("vectors", 1) * self.lanes
        """LLVM splits a wide or odd vector into registers, which unrolls and needs no masks."""

    def tasks(self, sizes: Sequence[int], elements: int) -> AbstractContextManager[list[Index]]:
        """A parallel loop nest that does about as much work as moving so many elements."""
        return self.parallel(sizes, self.workgroups_for(elements, self.point["workgroups"]))


class OperationFamily(NodeFamily[Op, str]):
    """`vectors` are the registers in one strip of a row, and `workgroups` count for each thread."""

    dtypes: ClassVar[Sequence[str]] = ("f32",)
    takes_rows = False
    latency = 4
    """The cycles that a strip's chain of dependent instructions adds to each step."""

    def __init__(self, node: Node, cpu: Cpu) -> None:
        super().__init__(node)
        self.cpu = cpu
        self.shape, self.elements = node.inputs[0].shape, node.inputs[0].size

    @property
    def name(self) -> str:
        """What a profile shows."""
        return type(self.operation).__name__.lower()

    def domains(self) -> Domains:
        return {"vectors": [1, 2, 4, 8], "workgroups": self.workgroup_counts()}

    def workgroup_counts(self) -> list[int]:
        return [1, 2, 4, 8] if self.cpu.threads > 1 else [1]

    def cost(self, point: Point) -> float:
        """More workgroups make up for a thread that starts late, but each costs a launch."""
        workgroups = point.get("workgroups", 1)
        return self.work(point) * (1 + 0.16 / workgroups + 0.01 * workgroups)

    def work(self, point: Point) -> float:
        """A narrow strip waits on its latency, and a wide one may spill."""
        vectors = point.get("vectors", self.latency)
        return (
            nominal(self.elements)
            / self.cpu.lanes
            * max(self.latency / vectors, 1)
            * (1 + vectors / 64)
        )

    def emit(self, point: Point) -> str:
        host, node = Dispatches(self.cpu), self.op
        with function_of(host, node) as (inputs, result):
            out, into = OperationKernel(host, point), result if node.output.rows else None
            y = out.input(into) if into else out.output(result.shape, result.dtype)
            read = (out.input(x) + v.offset for x, v in zip(inputs, node.inputs, strict=True))
            self.write(out, y + node.output.offset, *read)
            host.give(out.dispatch(self.name, into=into))
        return host.definitions

    @abstractmethod
    def write(self, out: OperationKernel, y: Pointer, *inputs: Pointer) -> None: ...
