"""CPUs: generated kernels, and IREE's own pipelines beside them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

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
    from tuner_service.codegen.calls import emitted
    from tuner_service.graph.ops import Layer

    from .channels_last.space import refitted

    if isinstance(node.op, Layer):
        return refitted(node, node.op, target, knobs, pins)
    families = [each for each in _families(node, target) if knobs or each.is_predicted]
    return cast(str | None, emitted(families, knobs))


def _operation_points(node: "Node", target: Target) -> Sequence[Knobs]:
    from tuner_service.codegen.family import by_cost

    return by_cost(_families(node, target))


def _families(node: "Node", target: Target) -> list[Any]:
    from tuner_service.codegen.calls import families_for

    from .channels_last.bands import Bands
    from .operations import FAMILIES

    return families_for([*FAMILIES, Bands], node, Cpu.of(target))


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
    operation_points=_operation_points,
    takes_any_size=lambda target: True,
    pools_memory=lambda target: False,
    on_device=on_device,
)
