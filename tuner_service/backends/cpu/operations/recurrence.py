"""All time steps of an LSTM or a GRU in one dispatch. Threads share each step."""

from functools import partial

from tuner_service.codegen.calls import Point
from tuner_service.codegen.table import Domains
from tuner_service.graph import ops
from tuner_service.problem import Step
from tuner_service.problem.sizes import nominal

from ..builder import Builder, Index, Pointer
from ..lockstep import Lockstep
from ..microkernel import KLoop, Operand, accumulate
from .family import OperationFamily, OperationKernel

_SIGMOID = Step("sigmoid")
_MOST_ROWS = 6
_PRODUCTS_PER_THREAD = 2**15
"""In one step. Fewer do not repay the wait for the other threads."""


class Recurrence(OperationFamily[ops.Recurrence]):
    kinds = ops.Recurrence

    def domains(self) -> Domains:
        return {"unroll": [1, 2, 4]}

    def work(self, point: Point) -> float:
        """Loading the weights hides the loop's overhead, so unrolling mostly adds code."""
        return nominal(self.elements) * (1 + point["unroll"] / 64)

    def write(self, out: OperationKernel, y: Pointer, *inputs: Pointer) -> None:
        gates, weights, bias, initial = inputs
        (states, steps, batch, size), lanes = self.op.output.shape, self.op.inputs[1].shape[-1]
        count, blocks, plane = states + 2, size // lanes, batch * size
        cell = _lstm if states == 2 else _gru
        most_rows = min(_accumulators(out, lanes), _MOST_ROWS)
        tiles, sums = -(-batch // most_rows), out.stack("sums", most_rows * count * lanes)
        threads = Lockstep(out, out.floordiv(plane * size * count, _PRODUCTS_PER_THREAD))

        def advance(step: Index, before: Pointer, state_stride: int) -> None:
            def tile(block: Index, start: Index, _: Index, offset: Index, rows: int) -> None:
                first, columns = start + offset, [block * lanes + i * size for i in range(count)]
                biases = [out.load(bias + column, lanes) for column in columns]
                hidden = Operand(before + first * size, size)
                panel = weights + block * (size * count * lanes)
                _multiply(out, hidden, rows, panel, biases, sums)
                with out.loop(0, rows) as row:
                    at = (first + row) * size
                    given = [
                        out.load(gates + (step * plane + at) * count + c, lanes) for c in columns
                    ]
                    own = [out.load(sums + (row * count + i) * lanes, lanes) for i in range(count)]
                    last = out.load(before + at + columns[0] + (states - 1) * state_stride, lanes)
                    for i, value in enumerate(cell(out, given, own, last)):
                        out.store(value, y + (i * steps + step) * plane + at + columns[0])

            with threads.step(step) as part:
                low, high = out.share(part, threads.parts, blocks * tiles)
                with out.loop(low, high) as number:
                    # Every other step goes backwards, and so begins with weights that are cached.
                    task = number + out.times(out.mod(step, 2), low + high - 1 - 2 * number)
                    block, start = out.floordiv(task, tiles), out.mod(task, tiles) * most_rows
                    rows = out.min(batch - start, most_rows)
                    out.tiles(start, rows, batch, most_rows, partial(tile, block, start))

        advance(0, initial, plane)
        with out.loop(1, steps) as step:
            advance(step, y + (step - 1) * plane, steps * plane)


def _accumulators(out: Builder, lanes: int) -> int:
    """How many vectors of so many lanes stay in registers, beside the operands."""
    return out.cpu.registers * 3 // 4 // -(-lanes // out.lanes)


def _multiply(
    out: OperationKernel, hidden: Operand, rows: int, panel: Pointer, biases: list[str], y: Pointer
) -> None:
    """Stores [rows, gates, lanes]. A pass takes as many gates as fit the registers."""
    count, lanes = len(biases), out.types[biases[0]].lanes
    passes = -(-count // (_accumulators(out, lanes) // rows))
    loop, gates = KLoop(hidden.row, 1, count * lanes), -(-count // passes)
    for first in range(0, count, gates):
        tile = [biases[first : first + gates]] * rows
        w = Operand(panel + first * lanes, width=gates * lanes)
        by_row = gates * lanes <= rows * out.lanes
        tile = accumulate(out, tile, hidden, w, [loop], out.point["unroll"], by_row=by_row)
        for row, values in enumerate(tile):
            for gate, value in enumerate(values, first):
                out.store(value, y + (row * count + gate) * lanes)


def _lstm(out: Builder, given: list[str], sums: list[str], cell: str) -> list[str]:
    *gates, candidate = map(out.add, given, sums)
    input_gate, output_gate, forget_gate = (out.activation(_SIGMOID, each) for each in gates)
    cell = out.fma(forget_gate, cell, out.mul(input_gate, out.tanh(candidate)))
    return [out.mul(output_gate, out.tanh(cell)), cell]


def _gru(out: Builder, given: list[str], sums: list[str], hidden: str) -> list[str]:
    update, reset = (out.activation(_SIGMOID, each) for each in map(out.add, given[:2], sums))
    candidate = out.tanh(out.fma(reset, sums[2], given[2]))
    return [out.fma(update, out.sub(hidden, candidate), candidate)]
