"""Workgroups that share each step of a serial loop, and wait for each other between steps.

IREE does not promise to run them at the same time. So a workgroup takes any part that no other has
begun, and only waits for parts that a running thread has.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from .kernel import Builder, Pointer
from .loops import Index, Type

_WORD = Type("i32")
_LINE = 16
"""Words between counters, so that each has its own cache line."""


class Lockstep:
    def __init__(self, out: Builder, wanted: Index) -> None:
        """A step has the `wanted` parts, but at least one and at most one for each thread."""
        self.parts = out.max(out.min(wanted, out.cpu.threads), 1) if out.cpu.threads > 1 else 1
        most = self.parts if isinstance(self.parts, int) else out.cpu.threads
        self._out, self._own = out, out.launch(most)
        self._counters = out.counters(_LINE * (most + 1)) if most > 1 else None
        """The parts that are finished, and then the steps of each part that are begun."""

    @contextmanager
    def step(self, number: Index) -> Iterator[Index]:
        """Gives the part to compute. Steps count from 0, and each sees what the last one stored."""
        out, parts, finished = self._out, self.parts, self._counters
        if not finished:
            yield 0
            return
        with out.when(out.in_bounds((self._own, parts))):
            with out.loop(0, parts) as turn:
                # Its own part comes first, since that one's data is in its cache.
                part = out.mod(self._own + turn, parts)
                begun = self._update("maxs", finished + (part + 1) * _LINE, number + 1)
                with out.when(out.compare(begun, "sle", out.number(number, _WORD))):
                    yield part
                    self._update("addi", finished, 1)
            due = out.number(out.times(number + 1, parts), _WORD)
            with out.region("scf.while : () -> ()"):
                is_early = out.compare(self._update("addi", finished, 0), "slt", due)
                out.line(f"scf.condition({is_early})")
            with out.region("do"):
                out.line("scf.yield")

    def _update(self, kind: str, counter: Pointer, operand: Index) -> str:
        """Gives the old value. MLIR's atomics acquire and release."""
        out = self._out
        operands = f"{out.number(operand, _WORD)}, {counter.name}[{out.index(counter.offset)}]"
        types = f"({_WORD}, {counter.type}) -> {_WORD}"
        return out.typed(f"memref.atomic_rmw {kind} {operands} : {types}", _WORD)
