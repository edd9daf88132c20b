"""One problem on one device: the baseline, the search, and the final race."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from tuner_service.backends.devices import Device
from tuner_service.problem import Conv
from tuner_service.records import DEFAULT, Candidate, Knobs, Module, Options, Trial, Winner
from tuner_service.runner.timing import race_cost_s
from tuner_service.search import make_strategy

from .baseline import find_baseline
from .explore import Exploration
from .final import Share, run_final
from .session import FINALISTS, Session, Stopped, open_session
from .toolchain import Toolchain

__all__ = ["History", "Stopped", "run_loop"]

_RACE_SHARE, _RACE_MAX_S = 0.05, 2.0
_KEPT_SHARE, _LONGEST_SHARE, _LONGEST_RACE_S = 0.1, 0.25, 15.0
"""For an undecided race: what the search leaves it, and what it may take of an early end."""
_LEAST_SEARCH_SHARE = 0.25
_CHECK_S = 0.3
_MOST_STAND_INS = 16


@dataclass(frozen=True)
class History:
    trials: Sequence[Trial] = ()
    """Of this problem on this target. They are not repeated."""
    incumbents: Sequence[Candidate] = ()
    """Earlier winners. They are built, checked and raced again."""
    hints: Sequence[Knobs] = ()
    """Of the winners of similar problems, best first."""


def run_loop(
    conv: Conv,
    device: Device,
    toolchain: Toolchain,
    options: Options,
    history: History = History(),
    on_trial: Callable[[Trial], None] = lambda trial: None,
    should_stop: Callable[[], bool] = lambda: False,
) -> Winner:
    """Both callbacks run on the calling thread. Raises `Stopped`, or `TunerError` on failure."""
    with open_session(conv, device, toolchain, on_trial, should_stop) as session:
        planning = session.run_pool.submit(_Plan, session, options, history)
        default = session.start()
        plan = session.result(planning)
        known = [c for c in history.incumbents if c.entries and options.pins.admits(c.knobs)]
        baseline = find_baseline(session, default, plan.stand_ins(known))
        for trial in baseline.tried:
            plan.tell(trial)
        # What takes several times as long as the baseline cannot win.
        session.run_timeout_s = 3 + 4 * baseline.trial.run_s
        incumbents = _recheck(session, known)
        _recheck(session, [c for c in plan.earlier_best if c.id not in {k.id for k in known}])

        budget_s, timing = options.budget_s, baseline.trial.timing
        kept_s = min(_KEPT_SHARE * budget_s, _LONGEST_RACE_S)
        cost_s = race_cost_s(timing.median_us * baseline.module.repeat / 1e6) if timing else 0
        # However small the budget or slow the default, some candidates get their chance.
        least_s = max(2 * baseline.module.compile_s + 1, _LEAST_SEARCH_SHARE * budget_s)
        until_s = max(budget_s - max(kept_s, cost_s) - _CHECK_S, session.elapsed_s + least_s)
        most = math.inf if options.max_trials is None else options.max_trials
        Exploration(session, plan.strategy, until_s, max(most - len(baseline.tried), 0)).run()

        leaders = [module for us, module in session.leaders if us < 1.3 * session.best_us]
        finalists = {module.binary: module for module in (*leaders, *incumbents)}
        finalists.pop(baseline.module.binary, None)
        left_s = min(budget_s - session.elapsed_s, _LONGEST_SHARE * budget_s, _LONGEST_RACE_S)
        share = Share(min(_RACE_SHARE * budget_s, _RACE_MAX_S), max(kept_s, left_s))
        return run_final(
            session, baseline, list(finalists.values()), share if finalists else Share(0, 0)
        )


class _Plan:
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
        measured = sorted((time_us, row) for row, time_us in self._outcomes.items() if time_us)
        best = [] if options.max_trials == 0 else measured[:FINALISTS]
        self.earlier_best = [space.candidate(space.points[row]) for _, row in best]

    def tell(self, trial: Trial) -> None:
        """A point that has failed once stays failed."""
        row = self._rows.get(frozenset(trial.knobs.items()))
        if row is not None and self._outcomes.get(row, 0) is not None:
            self._outcomes[row] = trial.timing.median_us if trial.timing else None
            self.strategy.tell(row, self._outcomes[row])

    def stand_ins(self, incumbents: Sequence[Candidate]) -> Iterator[Candidate]:
        """For a default that fails."""
        yield from map(self._space.candidate, self._space.points[:_MOST_STAND_INS])
        yield from incumbents

    @cached_property
    def _rows(self) -> dict[frozenset[tuple[str, int | str]], int]:
        return {frozenset(point.items()): row for row, point in enumerate(self._space.points)}


def _recheck(session: Session, candidates: Sequence[Candidate]) -> list[Module]:
    """Those that still build and are right. Only a failure is news, and so a trial."""
    sound = []
    for built in [session.result(each) for each in list(map(session.compile, candidates))]:
        if isinstance(built, Trial):
            session.record(built)
            continue
        trial, module = session.result(session.measure(session.runners[0], built))
        if trial.timing:
            session.remember(trial, module)
            sound.append(module)
        else:
            session.record(trial, module)
    return sound
