"""Kernels that read each input once: chains of elementwise ops, and moves."""

from dataclasses import replace

from tuner_service.codegen.calls import Point
from tuner_service.codegen.table import Domains
from tuner_service.compiler.epilogue import LOG2_E
from tuner_service.graph import ops
from tuner_service.problem import Step

from ..kernels.computation import Output
from ..kernels.copies import copy_kernel
from ..kernels.indexing import ONE, Array, Index, same_place
from ..kernels.ptx import PtxKernel
from ..kernels.values import inside, literal, rounded
from .family import OperationFamily, OperationKernel, array_of, view_of

_INSTRUCTIONS = {
    **{kind: f"{kind}.rn.f32" for kind in ("add", "sub", "mul", "div", "sqrt")},
    **{kind: f"{kind}.f32" for kind in ("neg", "abs")},
    "maximum": "max.NaN.f32",
    "minimum": "min.NaN.f32",
}


class Chain(OperationFamily[ops.Chain]):
    kinds = ops.Chain

    def applies(self) -> bool:
        kinds = {op.kind for op, _, _ in self.operation.links if isinstance(op, ops.Elementwise)}
        return kinds <= {*_INSTRUCTIONS, "exp", "prelu"}

    def write(self, out: OperationKernel, point: Point) -> None:
        *views, result = (view_of(each, self.loops) for each in (*self.op.inputs, self.op.output))
        with out.vectors(self.loops, [*views, result]) as at:
            values = [out.fetch(position, view, at) for position, view in enumerate(views)]
            for op, operands, dtype in self.operation.links:
                lanes = zip(*(values[number] for number in operands), strict=True)
                values.append([_link(out, op, dtype, *items) for items in lanes])
            out.put(result, at, values[-1])


def _link(out: OperationKernel, op: ops.Op, dtype: str, *items: str) -> str:
    match op:
        case ops.Activation(step):
            return out.math.step(step, *items)
        case ops.Elementwise("prelu"):
            return out.math.step(Step("prelu"), *items)
        case ops.Elementwise("exp"):
            return out.math.exp2(out.math.mul(items[0], LOG2_E))
        case ops.Elementwise(kind):
            return out.op(_INSTRUCTIONS[kind], *items)
        case ops.Cast():
            return rounded(out, items[0], dtype)
    return items[0]


class Move(OperationFamily[ops.Expand | ops.Pad | ops.Slice | ops.Transpose]):
    kinds = ops.Expand, ops.Pad, ops.Slice, ops.Transpose

    def applies(self) -> bool:
        """IREE reads a slice in place if it is contiguous."""
        op, (x,), shape = self.operation, self.op.inputs, self.op.output.shape
        if isinstance(op, ops.Slice) and not x.rows and not self.op.output.rows:
            first = next((axis for axis, size in enumerate(shape) if size != 1), 0)
            return shape[first + 1 :] != x.shape[first + 1 :] or set(op.step) != {1}
        return not isinstance(op, ops.Transpose) or _keeps_rows(op, x.shape)

    def write(self, out: OperationKernel, point: Point) -> None:
        op, result = self.operation, view_of(self.op.output, self.loops)
        source = view_of(self.op.inputs[0], self.loops, self._index)
        source = source if isinstance(op, ops.Pad) else replace(source, bounds=())
        with out.vectors(self.loops, [source, result]) as at:
            items = out.fetch(0, source, at)
            if isinstance(op, ops.Pad) and (real := inside(out, source, at.place)):
                items = [out.op("selp.b32", x, literal(op.value, "f32"), real) for x in items]
            out.put(result, at, items)

    @property
    def _index(self) -> Index:
        match self.operation:
            case ops.Pad(before):
                return {
                    axis: {axis: 1, ONE: -n} for axis, n in zip(self.loops, before, strict=True)
                }
            case ops.Slice(start, step):
                axes = zip(self.loops, start, step, strict=True)
                return {axis: {axis: apart, ONE: first} for axis, first, apart in axes}
            case ops.Transpose(order):
                return {str(old): {str(new): 1} for new, old in enumerate(order)}
        return {}


class Transpose(OperationFamily[ops.Transpose]):
    """Through shared memory, where the innermost axis changes."""

    kinds = ops.Transpose

    def applies(self) -> bool:
        return not _keeps_rows(self.operation, self.op.inputs[0].shape)

    def domains(self) -> Domains:
        return {"threads": [256]}

    def kernel(self, point: Point) -> PtxKernel:
        source, y = array_of(self.op.inputs[0]), self.op.output
        loops = {str(axis): source.axes[str(axis)] for axis in self.operation.order}
        result = Array(loops, y.dtype, y.rows)
        return copy_kernel(
            source, loops, Output([result.view(same_place(result), loops)], (), "f32")
        )


def _keeps_rows(op: ops.Transpose, shape: ops.Sizes) -> bool:
    moved = [axis for axis in op.order if shape[axis] != 1]
    return moved[-1:] == sorted(moved)[-1:]
