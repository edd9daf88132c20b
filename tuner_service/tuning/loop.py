"""One problem on one device: the default, the search, and the final race."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from tuner_service.backends import Space, make_space
from tuner_service.backends.devices import Device
from tuner_service.errors import TunerError
from tuner_service.problem import Conv
from tuner_service.records import DEFAULT, Candidate, Knobs, Module, Options, Trial, Winner
from tuner_service.runner.timing import race_cost_s
from tuner_service.runner.trials import FINALISTS, candidate_timeout_s, run_final
from tuner_service.search import Strategy, make_strategy

from .explore import Exploration
from .limits import check_memory, dispatch_repeat
from .session import Session, Stopped, open_session

__all__ = ["History", "Stopped", "tune"]

_RACE_SHARE, _RACE_MAX_S = 0.05, 2.0
_LEAST_SEARCH_SHARE = 0.25
_CHECK_S = 0.3
_DEFAULT_TIMEOUT_S = 600


@dataclass(frozen=True)
class History:
    trials: Sequence[Trial] = ()
    """Of this problem on this target. They are not repeated."""
    incumbents: Sequence[Candidate] = ()
    """Earlier winners. They are built, checked and raced again."""
    hints: Sequence[Knobs] = ()
    """Of the winners of similar problems, best first."""


def tune(
    conv: Conv,
    device: Device,
    options: Options,
    history: History = History(),
    on_trial: Callable[[Trial], None] = lambda trial: None,
    should_stop: Callable[[], bool] = lambda: False,
) -> Winner:
    """Both callbacks run on the calling thread. Raises `Stopped`, or `TunerError` on failure."""
    check_memory(conv)
    with open_session(conv, device, on_trial, should_stop) as session:
        session.repeat = dispatch_repeat(conv, device.target, device.found.software)
        planning = session.run_pool.submit(_plan, conv, device, options, history)
        starting = [session.run_pool.submit(runner.start) for runner in session.runners]
        default = session.compile(DEFAULT)
        space, strategy, earlier_best = session.result(planning)
        for each in starting:
            session.result(each)
        baseline, call_s = _measure_default(session, session.result(default))
        known = [c for c in history.incumbents if c.entries and options.pins.admits(c.knobs)]
        incumbents = _recheck(session, known)
        _recheck(session, [c for c in earlier_best if c.id not in {k.id for k in known}])
        race_s = min(_RACE_SHARE * options.budget_s, _RACE_MAX_S)
        until_s = options.budget_s - max(race_s, race_cost_s(call_s)) - _CHECK_S
        # However small the budget or slow the default, some candidates get their chance.
        least_s = max(2 * baseline.compile_s + 1, _LEAST_SEARCH_SHARE * options.budget_s)
        until_s = max(until_s, session.elapsed_s + least_s)
        Exploration(session, space, strategy, until_s, options.max_trials).run()
        leaders = [module for us, module in session.leaders if us < 1.3 * session.best_us]
        finalists = {module.binary: module for module in (*leaders, *incumbents)}
        finalists.pop(baseline.binary, None)
        failures: list[Trial] = []
        final = partial(
            run_final,
            seconds=race_s,
            call_timeout_s=session.run_timeout_s,
            default_config=space.default_config,
            on_trial=failures.append,
        )
        racing = session.run_pool.submit(
            final, session.runners[0], conv, baseline, list(finalists.values())
        )
        session.first_done([racing])
        for trial in failures:
            session.record(trial)
        return racing.result()


def _plan(
    conv: Conv, device: Device, options: Options, history: History
) -> tuple[Space, Strategy, list[Candidate]]:
    """The space, a strategy that knows the stored trials, and the best of those."""
    space = make_space(conv, device.target, options.pins)
    hints = [*(candidate.knobs for candidate in history.incumbents), *history.hints]
    hints = [knobs for knobs in hints if knobs != DEFAULT.knobs]
    strategy = make_strategy(options.strategy, space.points, seed=options.seed, hints=hints)
    rows = {frozenset(p.items()): i for i, p in enumerate(space.points)} if history.trials else {}
    outcomes: dict[int, float | None] = {}
    for trial in history.trials:
        row = rows.get(frozenset(trial.knobs.items()))
        if row is not None and outcomes.get(row, 0) is not None:
            outcomes[row] = trial.timing.median_us if trial.timing else None
    for row, time_us in outcomes.items():
        strategy.tell(row, time_us)
    measured = sorted((time_us, row) for row, time_us in outcomes.items() if time_us)
    best = [] if options.max_trials == 0 else measured[:FINALISTS]
    return space, strategy, [space.candidate(space.points[row]) for _, row in best]


def _measure_default(session: Session, built: Module | Trial) -> tuple[Module, float]:
    """Its module, and the seconds that one call takes. It sets the candidates' deadline."""
    if isinstance(built, Trial):
        session.record(built)
        raise TunerError(f"IREE cannot compile this problem by default: {built.message}")
    session.run_timeout_s = _DEFAULT_TIMEOUT_S
    trial = session.result(session.measure(session.runners[0], built))
    if trial.status == "wrong_result" and session.repeat > 1:
        # A dispatch that adds to its own output cannot be repeated.
        session.repeat = 1
        return _measure_default(session, session.result(session.compile(DEFAULT)))
    session.record(trial, built)
    if not trial.timing:
        raise TunerError(f"IREE's default has no valid time ({trial.status}): {trial.message}")
    session.run_timeout_s = candidate_timeout_s(trial)
    return built, trial.timing.median_us * session.repeat / 1e6


def _recheck(session: Session, candidates: Sequence[Candidate]) -> list[Module]:
    """Those that still build and are right. Only a failure is news, and so a trial."""
    sound = []
    for built in [session.result(each) for each in list(map(session.compile, candidates))]:
        if isinstance(built, Trial):
            session.record(built)
            continue
        trial = session.result(session.measure(session.runners[0], built))
        if trial.timing:
            session.remember(trial, built)
            sound.append(built)
        else:
            session.record(trial, built)
    return sound
