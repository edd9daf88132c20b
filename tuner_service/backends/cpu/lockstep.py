"""Workgroups that share each step of a serial loop, and wait for each other between steps.

IREE does not promise to run them at the same time. So a workgroup takes any part that no other has
begun, and only waits for parts that a running thread has.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from .builder import Builder, Index, Type
from .microkernel import LINE

_WORD = Type("i32")


class Lockstep:
    def __init__(self, out: Builder, wanted: Index) -> None:
        """A step has the `wanted` parts, but at least one and at most one for each thread."""
        self.parts = out.max(out.min(wanted, out.cpu.threads), 1) if out.cpu.threads > 1 else 1
        most = self.parts if isinstance(self.parts, int) else out.cpu.threads
        self._out, self._own = out, out.launch(most)
        self._counters = out.counters(LINE * (most + 1)) if most > 1 else None
        """A cache line each: the parts that are finished, then each part's steps that are begun."""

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
                begun = out.atomic("maxs", finished + (part + 1) * LINE, number + 1)
                with out.when(out.compare(begun, "sle", out.number(number, _WORD))):
                    yield part
                    out.atomic("addi", finished, 1)
            due = out.number(out.times(number + 1, parts), _WORD)
            with out.region("scf.while : () -> ()"):
                is_early = out.compare(out.atomic("addi", finished, 0), "slt", due)
                out.line(f"scf.condition({is_early})")
            with out.region("do"):
                out.line("scf.yield")
