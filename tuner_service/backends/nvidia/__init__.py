"""NVIDIA GPUs, through CUDA."""

from dataclasses import replace
from typing import TYPE_CHECKING

from tuner_service.compiler.spec import LIBRARY_FLAG
from tuner_service.problem import Conv
from tuner_service.records import Knobs, Pins, Target
from tuner_service.runtime.drivers import Found

from ..gpu.card import TURBINE_FLAGS, Baseline, Card, found
from ..gpu.faults import default_fault
from ..gpu.rewrite import fences
from ..record import BackEnd, Space
from . import nvrtc
from .kernels import has_kernels, is_unconfirmed
from .library import list_cards
from .resources import resources

if TYPE_CHECKING:
    from tuner_service.graph.graph import Node

_UNITS = {
    "sm_60": 56, "sm_61": 28, "sm_70": 80, "sm_72": 8, "sm_75": 40,
    "sm_80": 108, "sm_86": 82, "sm_87": 16, "sm_89": 128, "sm_90": 132,
    "sm_100": 148, "sm_103": 148, "sm_110": 20, "sm_120": 170, "sm_121": 48,
}  # fmt: skip
_PRODUCTS = {
    "sm_80": {"a100": 108},
    "sm_86": {"rtx3090ti": 84, "rtx3090": 82, "rtx3080ti": 80, "rtx3080": 68, "rtx3070ti": 48, "rtx3070": 46},  # noqa: E501
    "sm_89": {"rtx4090": 128, "rtx4080": 76, "rtx4070": 46, "rtx4060": 24},
}  # fmt: skip
_CARDS = {
    "sm_60": ("p100",), "sm_61": ("p40",), "sm_70": ("v100",), "sm_75": ("t4",),
    "sm_80": ("a30", "a800"), "sm_86": ("a10", "a10g", "a40", "a6000", "rtx3060"),
    "sm_87": ("orin",), "sm_89": ("l4", "l40", "l40s"),
    "sm_90": ("h100", "h200", "h800", "h20", "gh200"), "sm_100": ("b100", "b200", "gb200"),
    "sm_103": ("b300", "gb300"), "sm_120": ("rtx5090", "rtx5080", "rtx5070"), "sm_121": ("gb10",),
}  # fmt: skip
"""Those that IREE has no name for."""
# IREE gives every Ampere card the A100's shared memory, and such a kernel would not launch.
_SHARED_BYTES = {"sm_86": 99 * 1024}
_BASELINE = Baseline(
    kind="cuda",
    chip_flag="--iree-cuda-target",
    # Without Turbine's dgrad pipeline, which turns a right NCHW dgrad into a wrong one.
    flags=TURBINE_FLAGS,
    cards=_PRODUCTS,
    usual_units=_UNITS,
    # A driver compiles any older PTX. Of those, sm_80 gets the most shared memory: 163 KB of 227.
    stand_ins={"sm_61": "sm_60", "sm_72": "sm_70"}
    | dict.fromkeys(("sm_90", "sm_100", "sm_103", "sm_110"), "sm_80"),
)


def _card(target: Target) -> Card:
    number = int(target.arch.removeprefix("sm_"))
    return Card(
        units=_BASELINE.units(target),
        shared_bytes=_SHARED_BYTES.get(target.arch),
        mma_types=("f16", "bf16") if number >= 80 else ("f16",) if number >= 70 else (),
        mma_missing=number < 80,
        mma_sync=True,
    )


def _devices(driver: str) -> list[Found]:
    listed, environment = list_cards(driver)
    cards = (
        found(e, f"sm_{capability.replace('.', '')}", e.fact("gpu-multiprocessor-count"))
        for e in listed
        for capability in [e.fact("gpu-compute-capability")]
    )
    return [replace(c, environment=environment, cache_variable="CUDA_CACHE_PATH") for c in cards]


def _space(conv: Conv, target: Target, pins: Pins) -> Space:
    from .space import NvidiaSpace

    return NvidiaSpace(conv, target, _card(target), pins.split_k)


def _operation(node: "Node", target: Target, knobs: Knobs | None, pins: Pins) -> str | None:
    from tuner_service.graph.ops import Layer

    from .kernels.chip import Chip
    from .operations import definitions
    from .space import refitted

    if not has_kernels(target):
        return None
    chip = Chip(target.arch, _card(target).units)
    if isinstance(node.op, Layer):
        return refitted(node, node.op, chip, knobs)
    return definitions(node, chip)


def _missing(target: Target) -> str:
    if not has_kernels(target) or nvrtc.version():
        return ""
    lost = "Hopper's wgmma and " * (target.arch == "sm_90") + "narrow groups"
    return f"NVRTC is missing, so there are no kernels for {lost}: {nvrtc.INSTALL}"


NVIDIA = BackEnd(
    kind="cuda",
    iree_name="cuda",
    architectures=(*_UNITS, *_BASELINE.products),
    cards=_CARDS,
    target=_BASELINE.target,
    spec_flag=LIBRARY_FLAG,
    drivers=("cuda",),
    devices=_devices,
    space=_space,
    generator=5,
    operation=_operation,
    takes_any_size=has_kernels,
    has_own_tensors=lambda target: True,
    resources=resources,
    pools_memory=lambda target: False,
    default_fault=lambda conv, target: default_fault(conv, target, _card(target)),
    is_unconfirmed=is_unconfirmed,
    missing=_missing,
    fences=fences,
    succeeds=_BASELINE.succeeds,
    on_device=_BASELINE.on_device,
)
