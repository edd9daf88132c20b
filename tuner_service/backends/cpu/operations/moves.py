"""Kernels that only move elements."""

from tuner_service.codegen.table import Domains
from tuner_service.graph import ops

from ..builder import Index, Pointer
from ..copies import Copy, Mover
from ..layout import dense
from .family import OperationFamily, OperationKernel


class Transpose(OperationFamily[ops.Transpose]):
    kinds = ops.Transpose

    def applies(self) -> bool:
        moved = [axis for axis in self.operation.order if self.shape[axis] != 1]
        return moved != sorted(moved)

    def domains(self) -> Domains:
        return {"workgroups": self.workgroup_counts()}

    def write(self, out: OperationKernel, y: Pointer, *inputs: Pointer) -> None:
        source = dense({str(axis): size for axis, size in enumerate(self.shape)})
        copy = Copy({str(axis): self.shape[axis] for axis in self.operation.order}, tuple(source))
        Mover(out, copy, inputs[0], y).write(out.point["workgroups"])


class Part(OperationFamily[ops.Expand]):
    """Of a concatenation, where its producer cannot write it in place."""

    kinds, takes_rows, name = ops.Expand, True, "concat"

    def applies(self) -> bool:
        (x,), y = self.op.inputs, self.op.output
        return bool(y.rows and x.shape == y.shape and (x.rows or y.rows).width == y.rows.width)

    def write(self, out: OperationKernel, y: Pointer, *inputs: Pointer) -> None:
        assert self.op.output.rows
        (width, pitch, _), read = self.op.output.rows, self.op.inputs[0].rows
        with out.tasks([self.op.output.stored[0]], self.elements) as (row,):
            source = inputs[0] + row * (read.pitch if read else width)

            def move(at: Index, lanes: int) -> None:
                out.store(out.load(source + at, lanes), y + row * pitch + at)

            out.strip_mine(width, out.strip, move)
