"""What a target can do: IREE's own description of it, and the few facts that it lacks."""

import re
from dataclasses import dataclass
from typing import Any

from iree.compiler.dialects import iree_gpu

from tuner_service.compiler.dispatches import Dispatch
from tuner_service.records import Target

# Compute units (WGPs on RDNA) of the best known card. They only order the candidates.
_UNITS = {
    "gfx908": 120, "gfx90a": 104, "gfx942": 304, "gfx950": 256, "gfx1250": 256,
    "gfx1100": 48, "gfx1101": 30, "gfx1103": 6, "gfx1150": 8, "gfx1151": 20,
    "gfx1200": 16, "gfx1201": 32,
    "sm_80": 108, "sm_86": 82, "sm_87": 16, "sm_89": 128, "sm_90": 132,
    "sm_100": 148, "sm_103": 148, "sm_110": 20, "sm_120": 170, "sm_121": 48,
    "llvmpipe": 1,
}  # fmt: skip
_USUAL_UNITS = 48
# IREE gives every Ampere card the A100's shared memory, and such a kernel would not launch.
_SHARED_BYTES = {"sm_86": 99 * 1024}
# Block intrinsics have a fourth size in their name, and NV_WMMA has no layout to distribute.
_PLAIN_MMA = re.compile(r"(MFMA|WMMA\w*|NV_MMA_SYNC)_\w+?_\d+x\d+x\d+_\w+")


@dataclass(frozen=True)
class Mma:
    name: str
    m: int
    n: int
    k: int
    attribute: Any


@dataclass(frozen=True)
class Gpu:
    amd: bool
    subgroup_size: int
    max_threads: int
    max_sizes: tuple[int, ...]
    shared_bytes: int
    units: int
    registers: int
    """Of one lane of a SIMD, shared by the subgroups that are resident on it."""
    thread_registers: int
    mmas: tuple[Mma, ...]
    """Those for the op's types."""


def describe_gpu(dispatch: Dispatch, target: Target) -> Gpu:
    variant = dispatch.ancestor("hal.executable.variant")
    info = iree_gpu.TargetInfo.get_gpu_target_info(variant.attributes["target"])
    return Gpu(
        amd=target.backend == "hip",
        subgroup_size=info.subgroup_size_choices[0],
        max_threads=info.max_thread_count_per_workgroup,
        max_sizes=tuple(info.max_workgroup_sizes),
        shared_bytes=_SHARED_BYTES.get(target.arch, info.max_workgroup_memory_bytes),
        units=_UNITS.get(info.arch if target.backend == "vulkan" else target.arch, _USUAL_UNITS),
        registers=1024 if target.arch.startswith("gfx1") else 512,
        thread_registers=512 if target.arch.startswith("gfx9") else 256,
        mmas=tuple(_mmas(info.mma_intrinsics, dispatch)),
    )


def _mmas(intrinsics: list[Any], dispatch: Dispatch) -> list[Mma]:
    found = []
    for intrinsic in intrinsics:
        if isinstance(intrinsic, iree_gpu.MMAIntrinsic) and _PLAIN_MMA.fullmatch(intrinsic.name):
            attribute = iree_gpu.MMAAttr.get(intrinsic, ctx=dispatch.module.context)
            if list(map(str, attribute.abc_element_types)) == dispatch.dtypes:
                m, n, k = attribute.mnk_shape
                found.append(Mma(intrinsic.name, m, n, k, attribute))
    return found
