"""Pooling and resizing: a thread computes a vector of one pixel's channels."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import product
from math import inf, prod

from tuner_service.codegen.calls import Point
from tuner_service.graph import ops
from tuner_service.graph.graph import FLOATS, Node

from ..kernels.indexing import ONE, View, digits
from ..kernels.ptx import Int
from ..kernels.values import inside, literal, load
from .family import OperationFamily, OperationKernel, Vector, view_of


class Pool(OperationFamily[ops.Pool]):
    kinds = ops.Pool

    def write(self, out: OperationKernel, point: Point) -> None:
        op, (x,), is_max = self.operation, self.op.inputs, self.operation.kind == "max"
        taps = {f"tap{axis}": size for axis, size in enumerate(op.window)}
        index = {
            str(i): {str(i): op.stride[i], f"tap{i}": op.dilation[i], ONE: -op.before[i]}
            for i in range(len(taps))
        }
        source, result = view_of(x, self.loops | taps, index), view_of(self.op.output, self.loops)
        counted = source
        if op.counts_padding:
            sides = zip(op.before, x.shape, op.after, strict=True)
            padded = replace(x, shape=tuple(map(sum, sides)), rows=None)
            moved = {axis: form | {ONE: 0} for axis, form in index.items()}
            counted = view_of(padded, self.loops | taps, moved)
        with out.vectors(self.loops, [source, result], [form for form, _ in counted.bounds]) as at:
            start = literal(-inf if is_max else 0, "f32")
            totals, count = [out.variable(start) for _ in range(at.width)], out.variable(0)
            for tap in out.repeat(prod(op.window), 5):
                place = at.place | digits(tap, taps)
                items, real = (
                    out.fetch(0, source, replace(at, place=place)),
                    inside(out, source, place),
                )
                for total, item in zip(totals, items, strict=True):
                    out.do("max.NaN.f32" if is_max else "add.f32", total, total, item, when=real)
                out.do("add.s32", count, count, 1, when=inside(out, counted, place))
            if not is_max:
                divisor = out.op("cvt.rn.f32.s32", count)
                totals = [out.op("div.rn.f32", total, divisor) for total in totals]
            out.put(result, at, totals)


class Resample(OperationFamily[ops.Resample]):
    kinds, dtypes = ops.Resample, (*FLOATS, "i64")

    @classmethod
    def takes(cls, node: Node) -> bool:
        return super().takes(node) and node.output.dtype in FLOATS

    def write(self, out: OperationKernel, point: Point) -> None:
        op, x = self.operation, self.op.inputs[0]
        axes = {str(axis): count for axis, count in enumerate(op.taps) if count}
        looked_up = {f"at{axis}": x.shape[int(axis)] for axis in axes}
        source = view_of(x, self.loops | looked_up, {axis: {f"at{axis}": 1} for axis in axes})
        result = view_of(self.op.output, self.loops)
        with out.vectors(self.loops, [source, result], [{axis: 1} for axis in axes]) as at:
            corners = product(
                *([self._tap(out, at, a, i) for i in range(n)] for a, n in axes.items())
            )
            totals: list[str] = []
            for corner in corners:
                place = at.place | {name: index for name, index, _ in corner}
                items = out.fetch(0, source, replace(at, place=place))
                if not op.copies:
                    weight = reduce(out.math.mul, (share for *_, share in corner))
                    earlier: Sequence[str | float] = totals or [0.0] * at.width
                    items = [
                        out.math.fma(x, weight, t) for x, t in zip(items, earlier, strict=True)
                    ]
                totals = items
            out.put(result, at, totals)

    def _tap(self, out: OperationKernel, at: Vector, axis: str, tap: int) -> tuple[str, Int, str]:
        """The source's loop, the index along it, and its weight."""
        op, tables = self.operation, len(self.op.inputs) - 1
        table, row = (
            1 + op.tables[int(axis)],
            {"row": at.place.get(axis, 0) * op.taps[int(axis)] + tap},
        )
        [index] = load(out, out.pointers[table], View("i32", {"row": 2}, ()), row, 1, at.when)
        if op.copies:
            return f"at{axis}", Int(out, index), ""
        weights = View("f32", {"row": 1}, ())
        [weight] = load(out, out.pointers[table + tables // 2], weights, row, 1, at.when)
        return f"at{axis}", Int(out, index), weight
