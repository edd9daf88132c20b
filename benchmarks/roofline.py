"""What this CPU can do at most, and the least time that this leaves a network."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rivals import stock_program, timer

from tuner_service.backends.cpu.builder import Builder, Dispatches
from tuner_service.backends.cpu.channels_last.int8.dots import best_dot
from tuner_service.backends.cpu.host import Cpu, features_of
from tuner_service.backends.devices import Device, attach
from tuner_service.build.layers import planned_layers
from tuner_service.compiler.emit.tensors import Tensor
from tuner_service.compiler.inject import CALL
from tuner_service.compiler.text import MARKER
from tuner_service.problem.dtypes import is_integer
from tuner_service.problem.parse import parse_problem
from tuner_service.runtime.machine import Machine

_STEPS = 2**21
_MEMORY_WORDS = 2**27
_BYTES = {"dtype": "u8", "filter_dtype": "i8", "in_channels": 4, "out_channels": 4}
_BYTES |= {"input_size": [1], "kernel_size": [1]}


@dataclass(frozen=True)
class Limits:
    """Per second, on all of the device's threads."""

    flops: float
    integer_ops: float
    bytes: float

    def __str__(self) -> str:
        rates = f"{self.flops / 1e9:.0f} GFLOP/s, {self.integer_ops / 1e9:.0f} GOP/s in int8"
        return f"{rates}, {self.bytes / 1e9:.1f} GB/s from memory"

    def least_s(self, model: Path) -> float:
        """Each layer at the direct method's peak, or as fast as its filter can be read."""
        layers = planned_layers(model, {})
        seconds = (layers.other_flops or 0) / self.flops
        for item in layers.items:
            peak = self.integer_ops if is_integer(item.conv.dtype) else self.flops
            reading_s = item.conv.operands[1].bytes / self.bytes
            seconds += item.count * max(item.conv.flops / peak, reading_s)
        return seconds


def limits_of(device: Device) -> Limits:
    cpu, machine = Cpu.of(device.target), Machine(device.uri, device.target.threads)
    dot = best_dot(parse_problem(_BYTES), features_of(device.target), cpu.lanes)
    sums = cpu.registers * 3 // 4

    def seconds(write, words, dtype):
        host, x = Dispatches(cpu), Tensor("%x", (words,), dtype)
        with host.function([x], y := Tensor("%y", (cpu.threads * sums * cpu.lanes,), dtype)):
            out = Builder(host)
            result = out.output(y.shape, dtype) + out.launch(cpu.threads) * (sums * cpu.lanes)
            for i, value in enumerate(write(out, out.input(x))):
                out.store(value, result + i * cpu.lanes)
            host.give(out.dispatch("limit"))
        text = host.definitions.replace(f"private @{CALL}", "public @main").replace(MARKER, "k")
        program = stock_program(machine, text, device.target.flags)
        program.bind([machine.upload(np.ones(words, np.float32), dtype)])
        return min(timer(program.call)(1) for _ in range(15))

    def products(multiply_add):
        def write(out, x):
            start = [out.load(x + i, cpu.lanes) for i in range(sums + 1)]

            def step(_, values):
                return [multiply_add(out, each, start[-1], each) for each in values]

            return out.fold((0, _STEPS), start[:-1], step)

        return write

    def reading(out, x):
        share = _MEMORY_WORDS // cpu.threads

        def step(at, values):
            row = x + out.workgroup * share + at
            return [
                out.add(v, out.load(row + i * cpu.lanes, cpu.lanes)) for i, v in enumerate(values)
            ]

        return out.fold((0, share), [out.zeros(cpu.lanes)] * 8, step, 8 * cpu.lanes)

    count = 2 * _STEPS * sums * cpu.lanes * cpu.threads
    return Limits(
        count / seconds(products(Builder.fma), 64, "f32"),
        count * dot.depth / seconds(products(dot.multiply_add), 64, "i32"),
        4 * _MEMORY_WORDS / seconds(reading, _MEMORY_WORDS, "f32"),
    )


if __name__ == "__main__":
    for each in map(attach, ("local-sync", "local-task")):
        print(f"{each.target.model}, threads: {each.target.threads}. {limits_of(each)}")
