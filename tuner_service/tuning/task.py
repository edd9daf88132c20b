"""One problem to tune, and the state of its search."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from statistics import median

from tuner_service.backends import Space
from tuner_service.errors import TunerError, Unavailable
from tuner_service.records import DEFAULT, Candidate, Knobs, Module, Options, Trial, Winner
from tuner_service.runtime.estimate import MIN_GAIN
from tuner_service.runtime.runner import Runner
from tuner_service.search import strategy_named

from .evaluator import FINALISTS, LONG_TIMEOUT_S, Evaluator
from .harness import Harness, Stopped
from .race import Baseline, RaceLimits, run_race
from .toolchain import Toolchain

_MAX_FALLBACKS = 16
_SLOW_CALL_S, _SLOW_RATIO = 0.02, 3
"""A baseline is slow if a call takes this long, and this many times the best candidate's."""


@dataclass(frozen=True)
class History:
    trials: Sequence[Trial] = ()
    """Of this problem on this target. They are not repeated."""
    incumbents: Sequence[Candidate] = ()
    """Earlier winners. They are built, checked and raced again."""
    hints: Sequence[Knobs] = ()
    """Of the winners of similar problems, best first."""


@dataclass(frozen=True)
class Task:
    toolchain: Toolchain
    options: Options
    """The budget is the scheduler's, and not read from these."""
    on_trial: Callable[[Trial], None] = lambda trial: None
    history: Callable[[Space], History] = lambda space: History()
    count: int = 1
    """How often the model runs it."""
    is_wanted: Callable[[], bool] = lambda: True


@dataclass(frozen=True, eq=False)
class BuildRequest:
    search: "Search"
    source: Candidate | int
    """A known candidate, or the row of a new one in the space."""
    timeout_s: float = LONG_TIMEOUT_S


class Search:
    """One that is `shared` has a small part of the budget, so it rechecks and races fewer."""

    baseline: Baseline

    def __init__(self, task: Task, harness: Harness, *, shared: bool) -> None:
        self.task, self.conv, self._shared = task, task.toolchain.conv, shared
        self.evaluator = Evaluator(task.toolchain, harness, self._report)
        self.winner: Winner | None = None
        self.error: Exception | None = None
        self.tried = 0
        """Candidates, in this run and earlier ones."""
        self.race_s = 0.0
        """What its first race took."""
        self._left = math.inf if task.options.max_trials is None else task.options.max_trials
        self._run_times: list[float] = []
        self._times: dict[int, float | None] = {}
        self._incumbents: list[Module] = []
        self._raced: dict[str, Module] = {}

    @property
    def is_live(self) -> bool:
        return not self.error and self.task.is_wanted()

    @property
    def has_more(self) -> bool:
        return self._left > 0 and not self._strategy.converged

    @property
    def best_s(self) -> float:
        return min(self.evaluator.best_s, self.baseline.call_s / self.baseline.module.repeat)

    @property
    def trial_s(self) -> float:
        """The expected cost of another trial, with its part of the race that it may cause."""
        compile_s = self.evaluator.compile_s / self.evaluator.harness.compilers
        return compile_s + median(self._run_times or [0]) + self.race_s / 2

    @property
    def slow_call_s(self) -> float:
        """The time of a call of a slow baseline, or else 0."""
        call_s, best_s = self.baseline.call_s, self.best_s * self.baseline.module.repeat
        return call_s if call_s > max(_SLOW_CALL_S, _SLOW_RATIO * best_s) else 0

    @property
    def unraced_gain_s(self) -> float:
        """What another race would take off the model's time, judging by the trials."""
        raced_s = min(map(self.evaluator.seconds, self._raced.values()), default=math.inf)
        return self.task.count * max(raced_s - MIN_GAIN * self.evaluator.best_s, 0)

    @contextmanager
    def catching(self) -> Iterator[None]:
        """An error inside fails this task and no other."""
        try:
            yield
        except (Stopped, Unavailable):
            raise
        except Exception as error:
            self.error = error

    def prepare(self) -> None:
        """Lists the space, and tells the strategy of the stored trials."""
        space, options = self.task.toolchain.space, self.task.options
        history = self.task.history(space)
        # With few trials, the prior's best goes first.
        similar = [*space.points[:1], *history.hints[:1]] if self._shared else history.hints
        hints = [*(each.knobs for each in history.incumbents), *similar]
        hints = [knobs for knobs in hints if knobs != DEFAULT.knobs]
        self._strategy = strategy_named(options.strategy)(
            space.points, seed=options.seed, hints=hints
        )
        self._earlier_winners = [
            each for each in history.incumbents if each.entries and options.pins.admits(each.knobs)
        ]
        for trial in history.trials:
            self._tell(trial)
        known = [each.knobs for each in self._earlier_winners]
        timed = sorted((time_us, row) for row, time_us in self._times.items() if time_us)
        best = [space.points[row] for _, row in timed[: FINALISTS if self._left else 0]]
        best = [knobs for knobs in best if knobs not in known][: 1 if self._shared else None]
        self._earlier_best = list(map(space.candidate, best))

    def find_baseline(self, default: Module | Trial, other: Module | Trial | None = None) -> None:
        """`other` is the default with its channels first."""
        evaluator, space = self.evaluator, self.task.toolchain.space
        rival = evaluator.trial(other, 0) if isinstance(other, Module) else None
        first, found = self._check_baseline(default, defer=self._shared, rival=rival)
        fallbacks = chain(
            map(space.candidate, space.points[:_MAX_FALLBACKS]), self._earlier_winners
        )
        trial, count = first, 0
        while not found and (candidate := next(fallbacks, None)):
            trial, found = self._check_baseline(evaluator.harness.run(evaluator.build, candidate))
            self._tell(trial)
            count += 1
        if missing := self.task.toolchain.missing:
            evaluator.record(Trial({"pipeline": "unavailable"}, "compile_error", message=missing))
        if not found:
            what = "does not compile" if first is default else f"failed ({first.status})"
            others = f"; so did {count} candidates, the last: {trial.message}" if count else ""
            raise TunerError(f"IREE's default {what}: {first.message}{others}")
        if count:
            found = replace(
                found, default_status="compile_error" if first is default else "wrong_result"
            )
        self.baseline, self._left = found, self._left - count
        # A candidate that takes several times as long as the baseline cannot win.
        evaluator.run_timeout_s = 3 + 4 * trial.run_s

    def first_requests(self) -> list[BuildRequest]:
        """The earlier winners and the best stored trials. A shared task needs one for its race."""
        earlier = [*self._earlier_winners, *self._earlier_best]
        if self._shared and not earlier and (request := self.ask()):
            return [replace(request, timeout_s=LONG_TIMEOUT_S)]
        return [BuildRequest(self, each) for each in earlier]

    def ask(self) -> BuildRequest | None:
        if not self.has_more or (row := self._strategy.ask()) is None:
            return None
        self.tried, self._left = self.tried + 1, self._left - 1
        # One slow compile would hold up all the timings behind it.
        return BuildRequest(self, row, max(8 * self.evaluator.compile_s, 5))

    def evaluate(
        self, request: BuildRequest, built: Module | Trial, runner: Runner
    ) -> tuple[Trial, Module | None]:
        """On a thread of the run pool."""
        if isinstance(built, Trial):
            return built, None
        if isinstance(request.source, int) and (duplicate := self.evaluator.duplicate(built)):
            return duplicate, None
        return self.evaluator.measure(runner, built)

    def finish(self, request: BuildRequest, trial: Trial, module: Module | None) -> None:
        """An earlier candidate is reported as a new trial only if it fails."""
        if isinstance(request.source, int):
            self.evaluator.record(trial, module)
            self._strategy.tell(request.source, trial.median_us)
            self._run_times += [trial.run_s] * (trial.status == "measured")
        elif module and trial.timing:
            self.evaluator.remember(trial, module)
            self._incumbents += [module] * (request.source in self._earlier_winners)
        else:
            self.evaluator.record(trial, module)

    def race(self, limits: RaceLimits) -> None:
        """The winner so far, the earlier winners and the best newcomers, against the baseline."""
        evaluator, started_s = self.evaluator, self.evaluator.harness.elapsed_s
        margin, newcomers = (1.15, 2) if self._shared else (1.3, FINALISTS)
        close = [m for m in evaluator.leaders if evaluator.seconds(m) < margin * evaluator.best_s]
        won = self.winner.candidate.knobs if self.winner else None
        modules = [each for each in self._raced.values() if each.candidate.knobs == won]
        modules += [each for each in close if each.binary not in self._raced][:newcomers]
        finalists = {each.binary: each for each in (*modules, *self._incumbents)}
        baseline = self.baseline if finalists else self.baseline.own or self.baseline
        if (own := baseline.own) and evaluator.seconds(own.module) < margin * evaluator.best_s:
            finalists[own.module.binary] = own.module
        finalists.pop(baseline.module.binary, None)
        if not finalists:
            limits = RaceLimits()
        elif not self.slow_call_s:
            limits = replace(limits, baseline_calls=None)
        self.winner = run_race(evaluator, baseline, list(finalists.values()), limits, won)
        self._raced |= {each.binary: each for each in (*close, self.baseline.module)} | finalists
        self.race_s = self.race_s or evaluator.harness.elapsed_s - started_s

    def _check_baseline(
        self,
        built: Module | Trial,
        *,
        defer: bool = False,
        rival: tuple[Trial, Module] | None = None,
    ) -> tuple[Trial, Baseline | None]:
        """With `defer`, it is expected to lose: a slow one is called once and verified later."""
        evaluator = self.evaluator
        if isinstance(built, Trial):
            evaluator.record(built)
            return built, None
        trial, module = evaluator.trial(built, 0 if defer else math.inf)
        checked: float | Trial | None = trial
        call_s = (trial.median_us or 0) * module.repeat / 1e6
        if trial.timing:
            checked = None if defer and call_s > _SLOW_CALL_S else evaluator.verify(module)
        if isinstance(checked, Trial):
            evaluator.record(checked, module)
            return checked, None
        if module.candidate == DEFAULT and module.repeat < built.repeat:
            evaluator.repeating = False  # So that call overhead weighs on all alike.
        own = Baseline(module, call_s, checked)
        if not (rival and (rival_us := rival[0].median_us) and rival_us < (trial.median_us or 0)):
            evaluator.record(trial, module)
            return trial, own
        evaluator.remember(trial, module)
        evaluator.record(*rival)
        return trial, Baseline(rival[1], rival_us * rival[1].repeat / 1e6, None, own=own)

    def _tell(self, trial: Trial) -> None:
        """Of a trial that was not asked for. A point that has failed once stays failed."""
        row, self.tried = self._rows.get(frozenset(trial.knobs.items())), self.tried + 1
        if row is not None and self._times.get(row, 0) is not None:
            self._times[row] = trial.median_us
            self._strategy.tell(row, self._times[row])

    @cached_property
    def _rows(self) -> dict[frozenset[tuple[str, int | str]], int]:
        points = self.task.toolchain.space.points
        return {frozenset(point.items()): row for row, point in enumerate(points)}

    def _report(self, trial: Trial) -> None:
        if not trial.timing and self.winner and self.winner.candidate.knobs == trial.knobs:
            self.winner = None
        self.task.on_trial(trial)
