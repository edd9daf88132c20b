"""A product of two tensors with run-time sizes, read where they lie. Neither is worth packing."""

from functools import partial
from math import prod

from tuner_service.codegen.calls import Point
from tuner_service.codegen.table import Domains
from tuner_service.graph import ops

from ..builder import Index, Pointer
from ..microkernel import KLoop, Operand, accumulate, zero_tile
from .family import OperationFamily, OperationKernel

_MOST_ROWS = 6


class Product(OperationFamily[ops.Product]):
    kinds = ops.Product

    def domains(self) -> Domains:
        def rows(vectors: int) -> list[int]:
            return [min((self.cpu.registers - 2 * vectors - 1) // vectors, _MOST_ROWS)]

        return {"vectors": [1, 2, 4], "rows": rows, "workgroups": self.workgroup_counts()}

    def work(self, point: Point) -> float:
        """Loads for each multiply-add."""
        return 1 / point["rows"] + 1 / point["vectors"]

    def write(self, out: OperationKernel, y: Pointer, *inputs: Pointer) -> None:
        (left, right), (*leading, depth, width) = inputs, self.op.inputs[1].shape
        height = self.shape[-2] if leading else prod(self.shape[:-1])
        sizes = prod(leading), -(-width // out.strip)
        with out.tasks(sizes, self.op.output.size * depth // out.lanes) as (matrix, column):
            first = column * out.strip
            panel = right + matrix * (depth * width) + first

            def write(columns: Index, _: Index, row: Index, rows: int) -> None:
                line = matrix * height + row
                x, w = Operand(left + line * depth, depth), Operand(panel, width=columns)
                tile = zero_tile(out, rows, out.point["vectors"])
                for i, values in enumerate(accumulate(out, tile, x, w, [KLoop(depth, 1, width)])):
                    for j, value in enumerate(values):
                        mask = out.first_lanes(columns - j * out.lanes, out.lanes)
                        out.store(value, y + (line + i) * width + first + j * out.lanes, mask)

            with out.when(out.in_bounds((first + out.strip - 1, width))):
                out.tiles(0, height, height, out.point["rows"], partial(write, out.strip))
            with out.otherwise():
                out.tiles(0, height, height, out.point["rows"], partial(write, width - first))
