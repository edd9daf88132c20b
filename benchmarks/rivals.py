"""Things to race: a module from stock `iree-compile`, and the same problem in PyTorch."""

import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch

from tuner_service.compiler.emit import emit
from tuner_service.problem import Conv
from tuner_service.runner.cases import Case
from tuner_service.runner.machine import Machine, Program


def stock_program(machine: Machine, source: str, flags: Sequence[str]) -> Program:
    command = [Path(sys.executable).with_name("iree-compile"), "-", *flags]
    built = subprocess.run(command, input=source.encode(), stdout=subprocess.PIPE, check=True)
    return machine.load(built.stdout)


def timer(call: Callable[[], object]) -> Callable[[int], float]:
    def seconds(calls: int) -> float:
        started = time.perf_counter()
        for _ in range(calls):
            call()
        return (time.perf_counter() - started) / calls

    return seconds


def _order(layout: str) -> list[int]:
    return [layout.index(axis) for axis in "NOCIDHW" if axis in layout]


def pytorch(conv: Conv, arguments: Sequence[np.ndarray]) -> tuple[Callable[[], object], np.ndarray]:
    """A call and its result. PyTorch gets its data in a format that it runs without a copy."""
    if (
        conv.pad_left != conv.pad_right
        or conv.dtype != "f32"
        or conv.blocks
        or len(conv.arguments) > 2
    ):
        raise SystemExit(f"{conv.notation}: only plain f32 with even padding is raced with PyTorch")
    last = conv.input_layout.endswith("C") and conv.rank > 1
    formats = {2: torch.channels_last, 3: torch.channels_last_3d}
    memory = formats[conv.rank] if last else torch.contiguous_format
    result = conv.operands[2]
    x, w, y = (
        {
            operand.role: torch.tensor(values)
            .permute(_order(operand.layout))
            .contiguous(memory_format=memory)
            for operand, values in zip(
                conv.operands, [*arguments, np.zeros(result.shape, "f")], strict=True
            )
        }[role]
        for role in "xwy"
    )
    geometry = conv.stride, conv.pad_left, conv.dilation, False, [0] * conv.rank, conv.groups
    wanted = [conv.direction == "dgrad", conv.direction == "wgrad", False]

    def call():
        if conv.direction == "fwd":
            return torch.convolution(x, w, None, *geometry)
        gradients = torch.ops.aten.convolution_backward(y, x, w, None, *geometry, wanted)
        return gradients[wanted.index(True)]

    return call, call().permute(*np.argsort(_order(result.layout))).numpy()


def agreement(got: np.ndarray, expected: np.ndarray) -> float:
    return float(np.abs(got - expected).max() / np.abs(expected).max())


def in_turns(timers: Sequence[Callable[[int], float]], rounds: int = 15) -> list[float]:
    """Median seconds per call. Each turn starts after a pause, so no rival's threads still spin."""
    samples: list[list[float]] = [[] for _ in timers]
    for turn in range(rounds):
        for i in ((turn + place) % len(timers) for place in range(len(timers))):
            time.sleep(0.02)
            first = timers[i](1)
            if first < 0.1:
                calls = max(int(0.015 / first), 1)
                timers[i](calls)
                first = timers[i](calls)
            samples[i].append(first)
    return [float(np.median(each)) for each in samples]


def rebuilt(
    machine: Machine, conv: Conv, flags: Sequence[str], case: Case
) -> tuple[Program, np.ndarray]:
    """The emitted problem, ready to be timed, and its result."""
    program = stock_program(machine, emit(conv), flags)
    pairs = zip(case.arguments, conv.arguments, strict=True)
    program.bind([machine.upload(values, dtype) for values, (_, dtype) in pairs])
    result = machine.download(program.call()[0])
    if wrong := case.mismatch(result):
        raise SystemExit(f"{conv.notation}: {wrong}")
    return program, result


def without_specs(flags: Sequence[str]) -> list[str]:
    return [flag for flag in flags if not flag.endswith(".mlir")]
