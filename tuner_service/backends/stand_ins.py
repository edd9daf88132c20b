"""Candidates for layers that have no winner, where IREE's default must not run."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from tuner_service.errors import InputError
from tuner_service.problem import Conv
from tuner_service.records import Entry, Fault, Pins, Target

from . import backend_of, isolated


@dataclass(frozen=True)
class StandIn:
    conv: Conv
    fault: str
    entries: tuple[Entry, ...]

    @property
    def warning(self) -> str:
        return f"{exposed(self.conv, self.fault)}; an unmeasured candidate stands in"


def exposed(conv: Conv, fault: str) -> str:
    return f"{conv.notation} has no winner that applies, and IREE's default is faulty ({fault})"


def faults_of(
    target: Target, convs: Iterable[Conv], seen: Mapping[str, Fault]
) -> dict[Conv, Fault]:
    """Those that jobs have `seen`, by key, and those that the back end knows without any."""
    known = backend_of(target).default_fault
    faults = {conv: seen.get(conv.key) or Fault(known(conv, target), []) for conv in convs}
    return {conv: fault for conv, fault in faults.items() if fault.cause}


def stand_ins(target: Target, faults: Mapping[Conv, Fault]) -> dict[str, StandIn]:
    """By key."""
    wanted, found = [(conv, fault.failed) for conv, fault in faults.items()], {}
    candidates = isolated.stand_ins(target, wanted, Pins(winograd=False))
    for (conv, fault), candidate in zip(faults.items(), candidates, strict=True):
        if not candidate:
            raise InputError(f"{exposed(conv, fault.cause)}; no candidate is left to stand in")
        found[conv.key] = StandIn(conv, fault.cause, candidate.entries)
    return found
