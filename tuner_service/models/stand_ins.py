"""Candidates for layers that have no winner, where IREE's default must not run."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from tuner_service.backends import backend_of, make_space
from tuner_service.errors import TunerError
from tuner_service.problem import Conv
from tuner_service.records import Entry, Pins, Target


@dataclass(frozen=True)
class StandIn:
    conv: Conv
    fault: str
    entries: tuple[Entry, ...]

    @property
    def warning(self) -> str:
        return (
            f"{self.conv.notation} has no winner, and IREE's default is unfit: {self.fault}. "
            "It gets an untested candidate that avoids the fault"
        )


def stand_ins(
    target: Target, convs: Iterable[Conv], known: Mapping[str, str]
) -> dict[str, StandIn]:
    """By key, for those whose default is faulty. `known` has the faults that jobs have seen."""
    found = {}
    for key, conv in {conv.key: conv for conv in convs}.items():
        if fault := known.get(key) or backend_of(target).default_fault(conv, target):
            space = make_space(conv, target, Pins(winograd=False))
            if not space.points:
                raise TunerError(f"{conv.notation}: {fault}, and no candidate avoids that")
            found[key] = StandIn(conv, fault, space.candidate(space.points[0]).entries)
    return found
