"""What a job starts from, and what its trials say about the winner that it started from."""

from dataclasses import dataclass, replace

import sqlalchemy as sa

from tuner_service.backends import isolated
from tuner_service.problem import Conv
from tuner_service.records import DEFAULT, Candidate, Options, Target, Trial, Winner
from tuner_service.schemas.jobs import Verdict
from tuner_service.schemas.winners import WinnerView
from tuner_service.store import neighbours, problems, trials, winners
from tuner_service.store.sql import Row
from tuner_service.tuning.loop import History

from .lookup import stored

_LEAST_BUDGET_S = 5.0


@dataclass(frozen=True)
class Start:
    conv: Conv
    options: Options
    """Less what the job used before it was interrupted."""
    history: History
    incumbents: list[WinnerView]
    """The serving or stale winner first, then its rivals."""


def load(db: sa.Connection, target: Target, job: Row) -> Start:
    conv = problems.get(db, job.problem_key)
    past = trials.history(db, target.id, conv.key)
    rivals = [w for w in winners.of_problem(db, conv.key) if w.rival and w.target == target.id]
    incumbents = [*stored(db, target, [conv.key]).values(), *rivals]
    winners.load_entries(db, incumbents)
    history = History([trial for _, trial in past], hints=neighbours.hints(db, target, conv))
    free = [DEFAULT.knobs, *(winner.knobs for winner in incumbents)]
    done = sum(job_id == job.id and trial.knobs not in free for job_id, trial in past)
    return Start(conv, _remaining(Options(**job.options), job.spent_s, done), history, incumbents)


def for_loop(start: Start, target: Target) -> History:
    tuned = [winner for winner in start.incumbents if winner.status == "tuned"]
    candidates = {c.id: c for c in (_candidate(start.conv, target, winner) for winner in tuned)}
    return replace(start.history, incumbents=list(candidates.values()))


def _candidate(conv: Conv, target: Target, winner: WinnerView) -> Candidate:
    """A stale winner is written anew from its knobs, since IREE's syntax may have changed."""
    if winner.target != target.id:
        (rewritten,) = isolated.adapt(target, [(conv, winner.knobs)])
        if rewritten and rewritten.knobs == winner.knobs:
            return rewritten
    return winner.to_record().candidate


def _remaining(options: Options, spent_s: float, done: int) -> Options:
    budget_s = max(options.budget_s - spent_s, min(options.budget_s, _LEAST_BUDGET_S))
    left = None if options.max_trials is None else max(options.max_trials - done, 0)
    return replace(options, budget_s=budget_s, max_trials=left)


def raced(start: Start, target: Target) -> list[str]:
    """The ids of this target's winners that took part. A pinned split-K keeps others out."""
    pin = start.options.split_k
    return [
        winner.id
        for winner in start.incumbents
        if winner.target == target.id
        and (winner.status == "default_wins" or pin in (None, winner.knobs.get("split_k", 1)))
    ]


def broke(incumbent: WinnerView, seen: list[Trial]) -> bool:
    failed = (trial for trial in seen if trial.status not in ("measured", "duplicate"))
    return any(trial.knobs == incumbent.knobs for trial in failed)


def verdict(incumbent: WinnerView, seen: list[Trial], winner: Winner) -> Verdict:
    if broke(incumbent, seen):
        return "broken"
    return "overtaken" if (incumbent.status, winner.status) == ("tuned", "default_wins") else "kept"
