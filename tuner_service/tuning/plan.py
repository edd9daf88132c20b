"""What a search starts from: the stored trials, and the earlier winners."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from tuner_service.records import DEFAULT, Candidate, Knobs, Module, Options, Trial
from tuner_service.search import make_strategy

from .session import FINALISTS, Session

_MOST_STAND_INS = 16


@dataclass(frozen=True)
class History:
    trials: Sequence[Trial] = ()
    """Of this problem on this target. They are not repeated."""
    incumbents: Sequence[Candidate] = ()
    """Earlier winners. They are built, checked and raced again."""
    hints: Sequence[Knobs] = ()
    """Of the winners of similar problems, best first."""


class Plan:
    """A strategy that knows the stored trials, and the best of those."""

    def __init__(self, session: Session, options: Options, history: History) -> None:
        self._space = space = session.space
        hints = [*(candidate.knobs for candidate in history.incumbents), *history.hints]
        hints = [knobs for knobs in hints if knobs != DEFAULT.knobs]
        self.strategy = make_strategy(
            options.strategy, space.points, seed=options.seed, hints=hints
        )
        self._outcomes: dict[int, float | None] = {}
        for trial in history.trials:
            self.tell(trial)
        self.incumbents = [
            each for each in history.incumbents if each.entries and options.pins.admits(each.knobs)
        ]
        measured = sorted((time_us, row) for row, time_us in self._outcomes.items() if time_us)
        best = [] if options.max_trials == 0 else measured[:FINALISTS]
        known = [each.knobs for each in self.incumbents]
        points = (space.points[row] for _, row in best)
        self.earlier_best = [space.candidate(knobs) for knobs in points if knobs not in known]

    def tell(self, trial: Trial) -> None:
        """A point that has failed once stays failed."""
        row = self._rows.get(frozenset(trial.knobs.items()))
        if row is not None and self._outcomes.get(row, 0) is not None:
            self._outcomes[row] = trial.timing.median_us if trial.timing else None
            self.strategy.tell(row, self._outcomes[row])

    def stand_ins(self) -> Iterator[Candidate]:
        """For a default that fails."""
        yield from map(self._space.candidate, self._space.points[:_MOST_STAND_INS])
        yield from self.incumbents

    @cached_property
    def _rows(self) -> dict[frozenset[tuple[str, int | str]], int]:
        return {frozenset(point.items()): row for row, point in enumerate(self._space.points)}


def recheck(session: Session, built: Module | Trial) -> Module | None:
    """An earlier candidate, if it still builds and is right. Only a failure is a new trial."""
    if isinstance(built, Trial):
        session.record(built)
        return None
    trial, module = session.trial(built)
    (session.remember if trial.timing else session.record)(trial, module)
    return module if trial.timing else None
