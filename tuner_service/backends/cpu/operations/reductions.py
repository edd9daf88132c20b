"""Sums, norms and softmax. A row is read several times, from L1."""

from collections.abc import Callable
from functools import partial, reduce
from math import prod

from tuner_service.graph import ops
from tuner_service.graph.graph import Node
from tuner_service.problem.sizes import Size, is_at_most, is_static

from ..builder import Index, Pointer, Type
from ..host import Cpu
from .family import LOWEST, SHORTEST_ROW, OperationFamily, OperationKernel

Read = Callable[[Index, int], str]
"""From an offset and a count of lanes."""
_LONGEST_CHAIN = 512
"""Of additions to one accumulator. Far longer ones lose digits."""
_WIDEST_GROUP = 512
"""A group's channels are one vector."""


class Sum(OperationFamily[ops.Sum | ops.Mean]):
    kinds = ops.Sum, ops.Mean

    def __init__(self, node: Node, cpu: Cpu) -> None:
        super().__init__(node, cpu)
        self._runs = self.operation.runs(self.shape)
        # Down a column, each load is from another cache line.
        self.latency = 8 if self._runs[2:] else 4

    def applies(self) -> bool:
        return len(self._runs) <= 3

    def write(self, out: OperationKernel, y: Pointer, *inputs: Pointer) -> None:
        (x,), (outer, size, inner) = inputs, [*self._runs, 1, 1][:3]
        divisor = size if isinstance(self.operation, ops.Mean) else 1
        with out.tasks([outer, -(-inner // out.strip)], self.elements) as (row, column):
            first = column * out.strip

            def write(_: Index, offset: Index, lanes: int) -> None:
                read = _reader(out, x + row * (size * inner) + first + offset)
                if inner == 1:
                    total = _reduce_row(out, "add", size, read)
                else:
                    total = _sum_columns(out, size, inner, lanes, read)
                out.store(_divided(out, total, divisor), y + row * inner + first + offset)

            count = out.min(out.strip, inner - first) if isinstance(inner, Size) else out.strip
            out.tiles(first, count, inner, out.strip, write)


class LayerNorm(OperationFamily[ops.Normalize]):
    kinds = ops.Normalize

    def applies(self) -> bool:
        return len(_norm_runs(self.operation, self.op)) == 2

    def write(self, out: OperationKernel, y: Pointer, *inputs: Pointer) -> None:
        op, (x, scale, bias) = self.operation, inputs
        rows, width = op.runs(self.shape)

        def mean(read: Read) -> str:
            return _divided(out, _reduce_row(out, "add", width, read), width)

        with out.tasks([rows], self.elements) as (row,):
            normalized = _normalized(out, _reader(out, x + row * width), mean, op.epsilon)

            def write(at: Index, lanes: int) -> None:
                affine = (out.load(each + at, lanes) for each in (scale, bias))
                out.store(out.fma(normalized(at, lanes), *affine), y + row * width + at)

            out.strip_mine(width, out.strip, write)


class GroupNorm(OperationFamily[ops.Normalize]):
    kinds = ops.Normalize

    def applies(self) -> bool:
        runs = _norm_runs(self.operation, self.op)
        return len(runs) > 2 and is_static(runs[2:]) and prod(runs[3:]) <= _WIDEST_GROUP

    def write(self, out: OperationKernel, y: Pointer, *inputs: Pointer) -> None:
        op, (x, scale, bias) = self.operation, inputs
        batch, pixels, groups, group = [*op.runs(self.shape), 1][:4]
        channels = groups * group
        wanted = min(out.strip, max(out.lanes, channels // out.cpu.threads))
        strip, size = group * max(wanted // group, 1), pixels * channels
        sums = out.stack("sums", strip)
        with out.tasks([batch, -(-channels // strip)], self.elements) as (image, column):
            start = image * size + column * strip

            def write(lanes: int) -> None:
                def mean(read: Read) -> str:
                    out.store(_sum_columns(out, pixels, channels, lanes, read), sums)
                    with out.loop(0, lanes, group) as at:
                        total = out.reduce("add", out.load(sums + at, group))
                        out.store(out.broadcast(total, group), sums + at)
                    return _divided(out, out.load(sums, lanes), pixels * group)

                normalized = _normalized(out, _reader(out, x + start), mean, op.epsilon)
                affine = [out.load(each + column * strip, lanes) for each in (scale, bias)]
                with out.loop(0, size, channels) as at:
                    out.store(out.fma(normalized(at, lanes), *affine), y + start + at)

            out.peel(column * strip, channels, strip, write)


class Softmax(OperationFamily[ops.Softmax]):
    kinds = ops.Softmax

    def applies(self) -> bool:
        runs = self.operation.runs(self.shape)
        return len(runs) == 2 and not is_at_most(runs[1], SHORTEST_ROW - 1)

    def write(self, out: OperationKernel, y: Pointer, *inputs: Pointer) -> None:
        rows, width = self.operation.runs(self.shape)
        with out.tasks([rows], 4 * self.elements) as (row,):
            read, target = _reader(out, inputs[0] + row * width), y + row * width
            most = _reduce_row(out, "maxnumf", width, read)

            def exponential(at: Index, lanes: int) -> str:
                value = out.exp_of_negative(out.sub(read(at, lanes), out.broadcast(most, lanes)))
                out.store(value, target + at)
                return value

            factor = out.div(1, _reduce_row(out, "add", width, exponential))

            def write(at: Index, lanes: int) -> None:
                value = out.mul(out.load(target + at, lanes), out.broadcast(factor, lanes))
                out.store(value, target + at)

            out.strip_mine(width, out.strip, write)


class ColumnSoftmax(OperationFamily[ops.Softmax]):
    kinds = ops.Softmax

    def applies(self) -> bool:
        runs = self.operation.runs(self.shape)
        return len(runs) == 3 and not (
            is_at_most(runs[2], SHORTEST_ROW - 1) and is_at_most(runs[1], _LONGEST_CHAIN)
        )

    def write(self, out: OperationKernel, y: Pointer, *inputs: Pointer) -> None:
        outer, size, inner = self.operation.runs(self.shape)
        with out.tasks([outer, -(-inner // out.strip)], 4 * self.elements) as (row, column):
            first = column * out.strip

            def write(_: Index, offset: Index, lanes: int) -> None:
                x, target = (each + row * (size * inner) + first + offset for each in (*inputs, y))
                (most,) = out.fold(
                    (0, size),
                    [out.splat(LOWEST, Type("f32", lanes))],
                    lambda step, most: [out.larger(out.load(x + step * inner, lanes), *most)],
                )

                def exponential(at: Index, lanes: int) -> str:
                    value = out.exp_of_negative(out.sub(out.load(x + at, lanes), most))
                    out.store(value, target + at)
                    return value

                factor = out.div(1, _sum_columns(out, size, inner, lanes, exponential))
                with out.loop(0, size) as step:
                    at = target + step * inner
                    out.store(out.mul(out.load(at, lanes), factor), at)

            count = out.min(out.strip, inner - first) if isinstance(inner, Size) else out.strip
            out.tiles(first, count, inner, out.strip, write)


def _norm_runs(op: ops.Normalize, node: Node) -> list[int]:
    """Empty unless the scale and the bias are one row each."""
    x, *affine = node.inputs
    return op.runs(x.shape) if all(each.shape == op.row(x.shape) for each in affine) else []


def _reader(out: OperationKernel, start: Pointer) -> Read:
    return lambda at, lanes: out.load(start + at, lanes)


def _reduce_row(out: OperationKernel, kind: str, width: int, read: Read) -> str:
    """The `add` or `maxnumf` of a row, as a scalar."""
    combine, initial = (out.add, 0) if kind == "add" else (out.larger, LOWEST)

    def chain(start: Index, end: Index, lanes: int) -> list[str]:
        first = [out.splat(initial, Type("f32", lanes))]
        return out.fold((start, end), first, lambda at, t: [combine(read(at, lanes), *t)], lanes)

    def strips(start: Index, end: Index, lanes: int) -> str:
        most = _LONGEST_CHAIN * lanes
        if kind != "add" or lanes < out.strip or is_at_most(width, most):
            return out.reduce(kind, *chain(start, end, lanes))

        def add_chain(at: Index, total: list[str]) -> list[str]:
            return [out.add(*total, *chain(at, out.min(at + most, end), lanes))]

        return out.reduce(kind, *out.fold((start, end), [out.zeros(lanes)], add_chain, most))

    totals = [strips(*loop) for loop in out.ladder(width, out.strip)]
    return reduce(partial(out.apply, f"arith.{'addf' if kind == 'add' else kind}"), totals)


def _divided(out: OperationKernel, total: str, count: int) -> str:
    return out.div(total, out.number(count, out.types[total]))


def _sum_columns(out: OperationKernel, rows: int, stride: int, lanes: int, read: Read) -> str:
    zeros, chains = [out.zeros(lanes)], -(-rows // _LONGEST_CHAIN)

    def step(row: Index, total: list[str]) -> list[str]:
        return [out.add(total[0], read(row * stride, lanes))]

    def chain(number: Index, total: list[str]) -> list[str]:
        return [out.add(total[0], *out.fold(out.share(number, chains, rows), zeros, step))]

    return out.fold((0, chains), zeros, chain)[0]


def _normalized(
    out: OperationKernel, read: Read, mean: Callable[[Read], str], epsilon: float
) -> Read:
    """The variance is of centred values, since raw squares cancel."""
    centre = mean(read)

    def centred(at: Index, lanes: int) -> str:
        return out.sub(read(at, lanes), out.broadcast(centre, lanes))

    variance = mean(lambda at, lanes: out.mul(value := centred(at, lanes), value))
    factor = out.div(1, out.apply("math.sqrt", out.add(variance, epsilon)))
    return lambda at, lanes: out.mul(centred(at, lanes), out.broadcast(factor, lanes))
