"""All time steps of an LSTM or a GRU in one dispatch. Threads share only the batch."""

from tuner_service.codegen.calls import Point
from tuner_service.codegen.table import Domains
from tuner_service.graph import ops
from tuner_service.problem import Step
from tuner_service.problem.sizes import is_at_most, nominal

from ..builder import Builder, Index, Pointer
from ..microkernel import KLoop, Operand, accumulate
from .family import OperationFamily, OperationKernel

_SIGMOID = Step("sigmoid")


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
        parts = batch if is_at_most(batch, out.cpu.threads) else out.cpu.threads
        items = out.share(out.launch(parts), parts, batch)

        def advance(step: Index, before: Pointer, state_stride: int) -> None:
            with out.loop(0, blocks) as number, out.loop(*items) as item:
                # Every other step goes backwards, and so begins with weights that are cached.
                block = number + out.times(out.mod(step, 2), blocks - 1 - 2 * number)
                columns = [block * lanes + i * size for i in range(count)]
                hidden = Operand(before + item * size)
                panel = Operand(weights + block * (size * count * lanes), width=count * lanes)
                biases = [out.load(bias + column, lanes) for column in columns]
                loop = KLoop(size, 1, count * lanes)
                (sums,) = accumulate(out, [biases], hidden, panel, [loop], out.point["unroll"])
                row = gates + (step * plane + item * size) * count
                given = [out.load(row + column, lanes) for column in columns]
                last = out.load(hidden.start + columns[0] + (states - 1) * state_stride, lanes)
                for i, value in enumerate(cell(out, given, sums, last)):
                    out.store(value, y + (i * steps + step) * plane + item * size + columns[0])

        advance(0, initial, plane)
        with out.loop(1, steps) as step:
            advance(step, y + (step - 1) * plane, steps * plane)


def _lstm(out: Builder, given: list[str], sums: list[str], cell: str) -> list[str]:
    *gates, candidate = map(out.add, given, sums)
    input_gate, output_gate, forget_gate = (out.activation(_SIGMOID, each) for each in gates)
    cell = out.fma(forget_gate, cell, out.mul(input_gate, out.tanh(candidate)))
    return [out.mul(output_gate, out.tanh(cell)), cell]


def _gru(out: Builder, given: list[str], sums: list[str], hidden: str) -> list[str]:
    update, reset = (out.activation(_SIGMOID, each) for each in map(out.add, given[:2], sums))
    candidate = out.tanh(out.fma(reset, sums[2], given[2]))
    return [out.fma(update, out.sub(hidden, candidate), candidate)]
