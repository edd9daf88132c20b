"""What is attached. Drivers are native code, so `probe` asks in a child."""

import os
import platform
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from tuner_service import isolation
from tuner_service.errors import InputError, TunerError

GPU_DRIVERS = ("hip", "cuda", "vulkan")
CPU_DRIVERS = ("local-task", "local-sync")
_INSTALL = {
    "hip": "install ROCm, and put its libamdhip64.so on the library path",
    "cuda": "install NVIDIA's driver, which has libcuda.so",
    "vulkan": "install the Vulkan loader and a driver (Debian: libvulkan1, mesa-vulkan-drivers)",
}


@dataclass(frozen=True)
class Found:
    uri: str
    path: str
    """The driver's own name for it, which is the same in every process."""
    arch: str
    model: str
    threads: int | None = None
    software: bool = False

    @property
    def driver(self) -> str:
        return self.uri.partition(":")[0]

    @property
    def uses_cpu(self) -> bool:
        return self.software or self.driver in CPU_DRIVERS


def probe(driver: str) -> list[Found]:
    """Raises `InputError`, saying what to install, where the driver has no device."""
    if driver in CPU_DRIVERS:
        threads = _physical_cores() if driver == "local-task" else 1
        return [Found(driver, "", "cpu", _cpu_model(), threads)]
    if driver not in GPU_DRIVERS:
        known = ", ".join((*GPU_DRIVERS, *CPU_DRIVERS))
        raise InputError(f"device: unknown driver {driver[:40]!r}; use {known}")
    try:
        doing = f"asking the {driver} driver"
        found: list[Found] = isolation.call(f"{__name__}:_list", driver, doing=doing, timeout_s=60)
    except TunerError as error:
        raise InputError(f"device: {error}") from None
    if not found:
        raise InputError(f"device: no {driver} device was found; {_INSTALL[driver]}")
    return found


def select(uri: str) -> list[Found]:
    """A bare GPU driver means its first device and all others of the same model."""
    driver, _, which = uri.partition("://")
    found = probe(driver)
    if not which or (driver in CPU_DRIVERS and which == "0"):
        first = min(found, key=lambda each: each.software)
        return [each for each in found if (each.arch, each.model) == (first.arch, first.model)]
    if chosen := [each for each in found if which in (each.uri.partition("://")[2], each.path)]:
        return chosen[:1]
    raise InputError(f"device: there is no {uri[:80]}; use {', '.join(f.uri for f in found)}")


def describe(driver: str, ordinal: int, listed: dict[str, str], info: str) -> Found:
    """From `HalDriver.query_available_devices` and `dump_device_info`."""
    arch, model = driver, listed["name"]
    if driver == "hip" and (name := re.search(r"gpu-arch-name: (gfx\w+)", info)):
        arch = name[1]
    elif driver == "cuda" and (level := re.search(r"gpu-compute-capability: (\d+)\.(\d+)", info)):
        arch = f"sm_{level[1]}{level[2]}"
    elif driver == "vulkan" and (name := re.search(r"^name: (.*)", info, re.M)):
        model = name[1]
    software = driver == "vulkan" and bool(re.search(r"^type: cpu", info, re.M))
    return Found(f"{driver}://{ordinal}", listed["path"], arch, model, software=software)


def usable_cpus() -> set[int]:
    if sys.platform == "linux":
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def _physical_cores() -> int:
    """IREE starts one worker per core, and at most 64."""

    def core(cpu: int) -> str:
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        return siblings.read_text() if siblings.exists() else str(cpu)

    return min(len(set(map(core, usable_cpus()))), 64)


def cpu_features() -> set[str]:
    """The vector extensions, under the names that targets use."""
    if platform.machine().lower() in ("aarch64", "arm64"):
        return {"neon"}
    return {"sse", *_cpu_info("flags").replace("avx512f", "avx512").split()}


def _cpu_model() -> str:
    return _cpu_info("model name") or platform.processor() or platform.machine()


def _cpu_info(field: str) -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(rf"^{field}\s*: (.*)", info.read_text(), re.M) if info.exists() else None
    return found[1].strip() if found else ""


def _list(name: str) -> list[Found]:
    import iree.runtime as rt

    try:
        driver = rt.get_driver(name)
        devices = driver.query_available_devices()
    except (RuntimeError, ValueError):
        return []
    return [
        describe(name, ordinal, listed, driver.dump_device_info(listed["device_id"]))
        for ordinal, listed in enumerate(devices)
    ]
