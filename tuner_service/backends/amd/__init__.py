"""AMD GPUs, through HIP."""

from collections.abc import Sequence

from tuner_service.compiler.flags import overridden
from tuner_service.compiler.invoke import compiler_version
from tuner_service.compiler.spec import TUNING_SPEC_FLAG
from tuner_service.problem import Conv
from tuner_service.records import Pins, Target
from tuner_service.runner.drivers import Found, list_devices

from ..record import BackEnd, Space
from .resources import resources

ARCHITECTURES = (
    *("gfx908", "gfx90a", "gfx942", "gfx950"),
    *("gfx1100", "gfx1101", "gfx1103", "gfx1150", "gfx1151", "gfx1200", "gfx1201", "gfx1250"),
)


def _target(arch: str, model: str, threads: int, flags: Sequence[str]) -> Target:
    own = [f"--iree-rocm-target={arch}", "--iree-hal-target-device=hip"]
    return Target("hip", arch, model, compiler_version(), overridden(own, flags))


def _devices(driver: str) -> list[Found]:
    install = "install ROCm, and put its libamdhip64.so on the library path"
    return [
        Found(each.uri, each.path, each.fact("gpu-arch-name").partition(":")[0], each.name)
        for each in list_devices(driver, install)
    ]


def _space(conv: Conv, target: Target, pins: Pins) -> Space:
    from ..gpu.space import make_space

    return make_space(conv, target, pins.split_k)


AMD = BackEnd(
    kind="hip",
    iree_name="rocm",
    architectures=ARCHITECTURES,
    target=_target,
    spec_flag=TUNING_SPEC_FLAG,
    drivers=("hip",),
    devices=_devices,
    space=_space,
    generator=0,
    resources=resources,
)
