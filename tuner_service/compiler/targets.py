"""Targets, from an architecture's name or from what a device says of itself."""

import re
from collections.abc import Sequence

from tuner_service.errors import InputError
from tuner_service.records import Backend, Target

from .cpu.host import CPU_NAMES, cpu_target
from .flags import check_flags, overridden
from .invoke import compiler_version

HIP = (
    *("gfx908", "gfx90a", "gfx942", "gfx950"),
    *("gfx1100", "gfx1101", "gfx1103", "gfx1150", "gfx1151", "gfx1200", "gfx1201", "gfx1250"),
)
CUDA = ("sm_60", "sm_70", "sm_75", "sm_80", "sm_86", "sm_87", "sm_89", "sm_120", "sm_121")
# IREE rejects these. Their drivers compile the PTX of any older architecture.
CUDA_THROUGH_PTX = ("sm_61", "sm_72", "sm_90", "sm_100", "sm_103", "sm_110")
# By the device's name. An old profile suits every later card of the same make.
_VULKAN_PROFILES = {"llvmpipe": "llvmpipe", "NVIDIA": "pascal", r"Radeon.* RX [5-9]\d{3}": "rdna1"}
KNOWN = (*HIP, *sorted(CUDA + CUDA_THROUGH_PTX, key=lambda a: int(a[3:])), "vulkan", *CPU_NAMES)


def make_target(
    arch: str, model: str = "", *, threads: int = 1, flags: Sequence[str] = ()
) -> Target:
    check_flags(flags)
    if arch in CPU_NAMES:
        return cpu_target(arch, model, threads, flags)
    if arch not in KNOWN:
        raise InputError(f"target: unknown architecture {arch[:40]!r}; use {', '.join(KNOWN)}")
    backend: Backend
    if arch in HIP:
        backend, own = "hip", [f"--iree-rocm-target={arch}"]
    elif arch == "vulkan":
        backend, own = "vulkan", _vulkan_profile(model)
    else:
        backend, own = "cuda", [f"--iree-cuda-target={_ptx_target(arch)}"]
    own.append(f"--iree-hal-target-device={backend}")
    return Target(backend, arch, model, compiler_version(), overridden(own, flags))


def _vulkan_profile(model: str) -> list[str]:
    """IREE's default profile has no f16, and reads such tensors wrongly."""
    known = (name for pattern, name in _VULKAN_PROFILES.items() if re.search(pattern, model))
    return [f"--iree-vulkan-target={name}" for name in known][:1]


def _ptx_target(arch: str) -> str:
    return [known for known in CUDA if int(known[3:]) <= int(arch[3:])][-1]
