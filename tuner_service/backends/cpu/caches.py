"""The bytes of one core's first data cache and of its second."""

from pathlib import Path

from tuner_service.records import Target

_SYSFS = Path("/sys/devices/system/cpu/cpu0/cache")
_USUAL_KIB = 32, 512
_KIB = {
    "haswell": (32, 256),
    "x86-64-v4": (32, 1024),
    "skylake-avx512": (32, 1024),
    "sapphirerapids": (48, 2048),
    "znver4": (32, 1024),
    "znver5": (48, 1024),
    "cortex-a76": (64, 512),
    "neoverse-n1": (64, 1024),
    "neoverse-v1": (64, 1024),
    "neoverse-v2": (64, 1024),
}


def of_this_machine() -> tuple[int, ...]:
    """Empty where the system does not say."""
    sizes = {}
    for size in _SYSFS.glob("index*/size"):
        level, kind = (size.with_name(name).read_text().strip() for name in ("level", "type"))
        if kind != "Instruction":
            sizes[level] = 1024 * int(size.read_text().strip().removesuffix("K"))
    return (sizes["1"], sizes["2"]) if sizes.get("1") and sizes.get("2") else ()


def of_target(target: Target) -> tuple[int, ...]:
    """Its device's own, or else what is usual for its architecture."""
    usual = tuple(1024 * kib for kib in _KIB.get(target.arch, _USUAL_KIB))
    return target.caches if len(target.caches) == len(usual) else usual
