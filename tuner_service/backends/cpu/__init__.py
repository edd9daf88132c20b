"""CPUs: generated kernels, and IREE's own pipelines beside them."""

from typing import TYPE_CHECKING, cast

from tuner_service.compiler.spec import TUNING_SPEC_FLAG
from tuner_service.problem import Conv
from tuner_service.records import Knobs, Pins, Target

from ..record import BackEnd, Space
from .device import devices, on_device
from .host import CPU_NAMES, Cpu, cpu_target

if TYPE_CHECKING:
    from tuner_service.graph.graph import Node


def _space(conv: Conv, target: Target, pins: Pins) -> Space:
    from .space import CpuSpace

    return CpuSpace(conv, target, pins)


def _operation(node: "Node", target: Target, knobs: Knobs | None, pins: Pins) -> str | None:
    from tuner_service.codegen.calls import cheapest
    from tuner_service.graph.ops import Banded, Layer

    from .channels_last.bands import banded
    from .channels_last.space import refitted
    from .operations import FAMILIES

    if isinstance(node.op, Banded):
        return banded(node, node.op, Cpu.of(target))
    if isinstance(node.op, Layer):
        return refitted(node, node.op, target, knobs, pins)
    return cast(str | None, cheapest(FAMILIES, node, Cpu.of(target)))


CPU = BackEnd(
    kind="cpu",
    iree_name="llvm-cpu",
    architectures=CPU_NAMES,
    target=cpu_target,
    spec_flag=TUNING_SPEC_FLAG,
    drivers=("local-task", "local-sync"),
    devices=devices,
    space=_space,
    generator=3,
    operation=_operation,
    takes_any_size=lambda target: True,
    pools_memory=lambda target: target.threads != 1,
    on_device=on_device,
)
