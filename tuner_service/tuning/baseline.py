"""What the candidates are raced against: IREE's default, or else the first right candidate."""

from collections.abc import Iterable
from dataclasses import dataclass

from tuner_service.errors import TunerError
from tuner_service.records import DEFAULT, Candidate, DefaultStatus, Module, Trial

from .session import Session


@dataclass(frozen=True)
class Baseline:
    module: Module
    trial: Trial
    error: float
    """On real-valued data."""
    default_status: DefaultStatus
    tried: list[Trial]
    """The candidates that it took to find it."""


def find_baseline(
    session: Session, default: Module | Trial, stand_ins: Iterable[Candidate]
) -> Baseline:
    first, found = _check(session, default)
    if found:
        return Baseline(found[0], first, found[1], "ok", [])
    status: DefaultStatus = "compile_error" if isinstance(default, Trial) else "wrong_result"
    tried = []
    for candidate in stand_ins:
        trial, found = _check(session, session.result(session.compile(candidate)))
        tried.append(trial)
        if found:
            return Baseline(found[0], trial, found[1], status, tried)
    what = "does not compile" if status == "compile_error" else f"failed ({first.status})"
    others = f"; so did {len(tried)} candidates, the last: {tried[-1].message}" if tried else ""
    raise TunerError(f"IREE's default {what}: {first.message}{others}")


def _check(session: Session, built: Module | Trial) -> tuple[Trial, tuple[Module, float] | None]:
    """Its trial, and if it is right on both kinds of data, its module and its error."""
    if isinstance(built, Trial):
        session.record(built)
        return built, None
    trial, module = session.result(session.measure(session.runners[0], built))
    checked = session.verify(module) if trial.timing else trial
    if isinstance(checked, Trial):
        session.record(checked, module)
        return checked, None
    if module.candidate == DEFAULT and module.repeat < built.repeat:
        session.stop_repeating()
    session.record(trial, module)
    return trial, (module, checked)
