"""The device to tune on, and its target."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from tuner_service.compiler.targets import KNOWN, make_target
from tuner_service.errors import InputError
from tuner_service.records import Target
from tuner_service.runner.probe import CPU_DRIVERS, GPU_DRIVERS, Found, probe, select


@dataclass(frozen=True)
class Device:
    found: Found
    target: Target
    peers: tuple[Found, ...] = ()
    """More GPUs of the same model. They share the trials; the final race runs on `found`."""

    @property
    def uri(self) -> str:
        return self.found.uri


def attach(uri: str | None = None, extra_flags: Sequence[str] = ()) -> Device:
    """Without a URI: a GPU if there is one, else the CPU. Commas join GPUs of one model."""
    if uri is None:
        uri = preferred(attached()).driver
    first, *peers = dict.fromkeys(
        found for part in uri.split(",") for found in select(part.strip())
    )
    if peers and first.uses_cpu:
        raise InputError("device: only GPUs can be combined")
    if other := [peer for peer in peers if (peer.arch, peer.model) != (first.arch, first.model)]:
        raise InputError(f"device: {other[0].uri} is not of the same model as {first.uri}")
    return Device(first, target_of(first, extra_flags), tuple(peers))


def target_of(found: Found, extra_flags: Sequence[str] = ()) -> Target:
    return make_target(found.arch, found.model, threads=found.threads or 1, flags=extra_flags)


def attached() -> list[Found]:
    """GPUs first."""
    with ThreadPoolExecutor() as pool:
        return [found for each in pool.map(_quietly, GPU_DRIVERS + CPU_DRIVERS) for found in each]


def preferred(devices: Sequence[Found]) -> Found:
    """A software GPU is slower than the CPU that it runs on."""
    return next(found for found in devices if not found.software and found.arch in KNOWN)


def _quietly(driver: str) -> list[Found]:
    try:
        return probe(driver)
    except InputError:
        return []
