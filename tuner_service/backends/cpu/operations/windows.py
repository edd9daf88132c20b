"""Pooling and resizing: a pixel of the result from a few of the source, all channels at once.

The channels are the axes after the last one that the op works along.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from itertools import product
from math import inf, prod

from tuner_service.codegen.calls import Op
from tuner_service.graph import ops
from tuner_service.graph.graph import Value
from tuner_service.problem.sizes import is_at_most, is_natural, is_static, nominal

from ..builder import Index, Pointer, Type
from .family import SHORTEST_ROW, OperationFamily, OperationKernel


class _Windows(OperationFamily[Op]):
    takes_rows = True

    @property
    @abstractmethod
    def changes(self) -> Sequence[object]:
        """For each axis, whether the op works along it."""

    @property
    def rank(self) -> int:
        return max((axis + 1 for axis, each in enumerate(self.changes) if each), default=0)

    @property
    def channels(self) -> int:
        return prod(self.shape[self.rank :])

    def applies(self) -> bool:
        inner = (value.strides[self.rank :] for value in (self.op.inputs[0], self.op.output))
        dense = Value(self.shape, "").strides[self.rank :]
        is_wide = self.rank > 0 and not is_at_most(self.channels, SHORTEST_ROW - 1)
        return is_wide and all(each == dense for each in inner)

    @contextmanager
    def pixels(self, out: OperationKernel, y: Pointer) -> Iterator[tuple[list[Index], Pointer]]:
        """Gives each pixel's position, and its start in the result."""
        result, elements = self.op.output.shape, self.elements + self.op.output.size
        *rows, width = result[: self.rank]
        # A task is a whole row, if there are enough of those.
        by_row = prod(
            map(nominal, rows if is_static(rows[:1]) else rows[1:])
        ) >= out.cpu.workgroups(out.point["workgroups"])
        outer, inner = (1, width) if by_row else (width, 1)
        with out.tasks([*rows, outer], elements) as at, out.loop(0, inner) as last:
            at[-1] += last
            yield at, y + sum(map(out.times, at, self.op.output.strides))


class Pool(_Windows[ops.Pool]):
    kinds, dtypes, latency = ops.Pool, ("f32", "u8"), 8

    @property
    def changes(self) -> list[bool]:
        op = self.operation
        axes = zip(op.window, op.stride, op.before, op.after, strict=True)
        return [each != (1, 1, 0, 0) for each in axes]

    def write(self, out: OperationKernel, y: Pointer, *inputs: Pointer) -> None:
        op, steps = self.operation, self.op.inputs[0].strides[: self.rank]
        with self.pixels(out, y) as (position, target):
            firsts = [at * op.stride[axis] - op.before[axis] for axis, at in enumerate(position)]
            start = inputs[0] + sum(map(out.times, firsts, steps))
            taps, count = self._taps(out, firsts, padded=False), ""
            if op.kind == "average":
                sizes = (end - first for first, end in self._taps(out, firsts, op.counts_padding))
                count = out.cast("arith.index_cast", out.index(reduce(out.times, sizes)), "i32")

            def window(axis: int, at: Pointer, total: str) -> list[str]:
                if axis < len(steps):
                    step = op.dilation[axis] * steps[axis]
                    return out.fold(
                        taps[axis], [total], lambda i, t: window(axis + 1, at + i * step, *t)
                    )
                value = out.convert(out.load(at, out.types[total].lanes), y.dtype)
                if y.dtype == "u8":
                    return [out.apply("arith.maxui", value, total)]
                return [out.add(value, total) if count else out.maximum(value, total)]

            def write(at: Index, lanes: int) -> None:
                initial = out.splat(0 if count or y.dtype == "u8" else -inf, Type(y.dtype, lanes))
                (total,) = window(0, start + at, initial)
                if count:
                    total = out.div(total, out.broadcast(out.convert(count, "f32"), lanes))
                out.store(total, target + at)

            out.strip_mine(self.channels, out.strip, write)

    def _taps(
        self, out: OperationKernel, firsts: Sequence[Index], padded: bool
    ) -> list[tuple[Index, Index]]:
        """The ranges of a window's taps that fall on the source, or on its padding too."""
        op, found = self.operation, []
        for axis, first in enumerate(firsts):
            size, taps, spacing, before = (
                self.shape[axis],
                op.window[axis],
                op.dilation[axis],
                op.before[axis],
            )
            last = (
                (self.op.output.shape[axis] - 1) * op.stride[axis] - before + (taps - 1) * spacing
            )
            edge = size + op.after[axis] * padded
            start = out.taps_before(0 - first, spacing, taps) if before and not padded else 0
            found.append(
                (
                    start,
                    out.taps_before(edge - first, spacing, taps)
                    if not is_natural(edge - 1 - last)
                    else taps,
                )
            )
        return found


class Resample(_Windows[ops.Resample]):
    kinds, dtypes = ops.Resample, ("f32", "i64")

    @property
    def changes(self) -> Sequence[object]:
        return self.operation.taps

    def write(self, out: OperationKernel, y: Pointer, *inputs: Pointer) -> None:
        op, steps, (source, *tables) = (
            self.operation,
            self.op.inputs[0].strides[: self.rank],
            inputs,
        )
        weights = tables[len(tables) // 2 :]
        with self.pixels(out, y) as (position, target):
            axes = []
            for at, count, table, step in zip(position, op.taps, op.tables, steps, strict=False):
                if not count:
                    source += at * step
                    continue
                rows = [at * count + i for i in range(count)]
                offsets = [out.as_index(out.load(tables[table] + row)) * step for row in rows]
                shares = ["" if op.copies else out.load(weights[table] + row) for row in rows]
                axes.append(list(zip(offsets, shares, strict=True)))
            corners = [list(zip(*corner, strict=True)) for corner in product(*axes)]
            starts = [source + sum(offsets) for offsets, _ in corners]
            factors = [] if op.copies else [reduce(out.mul, shares) for _, shares in corners]

            def write(at: Index, lanes: int) -> None:
                total = out.load(starts[0] + at, lanes) if op.copies else out.zeros(lanes)
                for start, factor in zip(starts, factors, strict=False):
                    total = out.fma(
                        out.load(start + at, lanes), out.broadcast(factor, lanes), total
                    )
                out.store(total, target + at)

            out.strip_mine(self.channels, out.strip, write)
