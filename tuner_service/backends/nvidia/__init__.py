"""NVIDIA GPUs, through CUDA."""

from collections.abc import Sequence

from tuner_service.compiler.flags import overridden
from tuner_service.compiler.invoke import compiler_version
from tuner_service.compiler.spec import LIBRARY_FLAG
from tuner_service.problem import Conv
from tuner_service.records import Pins, Target
from tuner_service.runner.drivers import Found, list_devices

from ..record import BackEnd, Space
from .resources import resources

_KNOWN = ("sm_60", "sm_70", "sm_75", "sm_80", "sm_86", "sm_87", "sm_89", "sm_120", "sm_121")
# IREE rejects these. Their drivers compile the PTX of any older architecture.
_THROUGH_PTX = ("sm_61", "sm_72", "sm_90", "sm_100", "sm_103", "sm_110")
ARCHITECTURES = tuple(sorted(_KNOWN + _THROUGH_PTX, key=lambda arch: int(arch[3:])))


def _target(arch: str, model: str, threads: int, flags: Sequence[str]) -> Target:
    built_as = [known for known in _KNOWN if int(known[3:]) <= int(arch[3:])][-1]
    own = [f"--iree-cuda-target={built_as}", "--iree-hal-target-device=cuda"]
    return Target("cuda", arch, model, compiler_version(), overridden(own, flags))


def _devices(driver: str) -> list[Found]:
    return [
        Found(e.uri, e.path, f"sm_{e.fact('gpu-compute-capability').replace('.', '')}", e.name)
        for e in list_devices(driver, "install NVIDIA's driver, which has libcuda.so")
    ]


def _space(conv: Conv, target: Target, pins: Pins) -> Space:
    from ..gpu.space import make_space

    return make_space(conv, target, pins.split_k)


NVIDIA = BackEnd(
    kind="cuda",
    iree_name="cuda",
    architectures=ARCHITECTURES,
    target=_target,
    spec_flag=LIBRARY_FLAG,
    drivers=("cuda",),
    devices=_devices,
    space=_space,
    generator=0,
    resources=resources,
)
