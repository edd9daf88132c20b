"""The base of the generated kernels' families. A class's name is its `pipeline` knob."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, ClassVar

from tuner_service.codegen.family import KernelFamily, Point
from tuner_service.records import Knobs, Pins

from .chip import Chip
from .computation import Computation
from .dispatches import Dispatch


def nested(*groups: str) -> dict[str, float]:
    """A `variety` in which each group of knobs also has those of the groups before it."""
    return {" ".join(groups[: i + 1]): 0.05 for i in range(len(groups))}


class NvidiaFamily(KernelFamily[Computation, Point, list[Dispatch]]):
    """Costs are cycles of the busiest multiprocessor."""

    method: ClassVar[str]
    needs_nvrtc: ClassVar[bool] = False
    takes_any_size: ClassVar[bool] = False
    """Whether `emit` takes a computation with run-time sizes."""

    def __init__(self, op: Computation, chip: Chip, split_k: int | None) -> None:
        """`self.op` lacks the input's steps. They are IREE's work, unless `staged` has them."""
        super().__init__(replace(op, input_steps=()), Pins(split_k))
        self.given, self.chip = op, chip

    @property
    def fixed(self) -> Knobs:
        return super().fixed | {"method": self.method}

    @property
    def staged(self) -> Computation:
        """On the operands as the kernel reads them, after their layout copies."""
        return self.op

    @abstractmethod
    def config(self, point: Point) -> dict[str, Any]:
        """Its part of `Candidate.config`."""

    @property
    def best_cost(self) -> float:
        """With the copies, which are the same for all its points."""
        copies = (self.chip.pass_cycles(a.bytes + b.bytes) for a, b in self.op.copies(self.staged))
        return super().best_cost + sum(copies)
