"""Kernels that only move elements."""

from tuner_service.records.operations import Concat, Transpose

from ..copies import copy_kernel
from ..plan import Axis, Copy
from ..vector_ir import Buffer, VectorWriter
from .writer import Cores, KernelWriter


def transpose(op: Transpose, cores: Cores) -> VectorWriter:
    loops = {f"d{axis}": op.shape[axis] for axis in op.order}
    source = tuple(Axis(size, {f"d{axis}": 1}) for axis, size in enumerate(op.shape))
    return copy_kernel(Copy(loops, source, ("f32", "f32")), cores.vectors.lanes, cores.workgroups)


def concat(out: KernelWriter, op: Concat) -> None:
    *sources, result = out.buffers

    def copy(source: Buffer, start: str, end: str, width: int) -> None:
        def move(at: str, lanes: int) -> None:
            value = out.load(source, out.plus(start, at), lanes)
            out.store(value, result, out.plus(end, at), lanes, None)

        out.pieces(width, move)

    with out.tasks([op.rows], result.size) as (row,):
        for i, (source, width) in enumerate(zip(sources, op.widths, strict=True)):
            end = out.linear([(row, sum(op.widths))], sum(op.widths[:i]))
            copy(source, out.linear([(row, width)]), end, width)
