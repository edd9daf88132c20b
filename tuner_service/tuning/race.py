"""The final race: the finalists and the baseline are timed in turns, which makes a winner."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

from tuner_service.errors import TunerError
from tuner_service.process.isolation import Lost
from tuner_service.records import DefaultStatus, Evidence, Finalist, Knobs, Module, Trial, Winner
from tuner_service.runtime.estimate import Series, beats, is_settled
from tuner_service.runtime.timing import Ration

from .evaluator import Evaluator
from .launches import PROBE, fitting_repeat, is_far_off, is_launch_bound

_CALLS_PER_CONTESTANT = 16
_MAX_LAUNCH_S = 50e-6
"""No host launches this slowly, so longer kernels skip the probe."""
_PROBE_S = 0.05


@dataclass(frozen=True)
class Baseline:
    """IREE's default, or else the first correct candidate."""

    module: Module
    call_s: float
    error: float | None
    """On real-valued data. None if that check is deferred until it wins."""
    default_status: DefaultStatus = "ok"
    own: "Baseline | None" = None
    """If this is the faster default with its channels first, which cannot win: the layer's own."""


@dataclass(frozen=True)
class RaceLimits:
    least_s: float = 0
    most_s: float = 0
    """An unsettled race goes on this long."""
    baseline_calls: int | None = None
    """Most extra calls of a slow baseline."""


def run_race(
    evaluator: Evaluator,
    baseline: Baseline,
    finalists: Sequence[Module],
    limits: RaceLimits,
    holder: Knobs | None = None,
) -> Winner:
    """Every module has passed its trial. One that fails here is recorded as a failed trial.

    The `holder` has won so far, and yields only to one that beats it all through the race.
    """
    modules = [_refitted(evaluator, module) for module in (baseline.module, *finalists)]
    while not (results := _race(evaluator, baseline, modules, limits)):
        modules[1:] = _without_culprit(evaluator, modules[1:])
    (base_module, base), *ranked = zip(modules, results, strict=True)
    held = next((series for each, series in ranked if each.candidate.knobs == holder), None)
    ranked.sort(
        key=lambda x: (bool(held and x[1] is not held and not beats(held, x[1])), x[1].seconds)
    )
    module, best, error, settled = base_module, base, baseline.error, True
    for challenger, series in ranked:
        if not (baseline.own or beats(base, series)):
            settled = settled and is_settled(base, series)
        elif isinstance(checked := evaluator.verify(challenger), Trial):
            evaluator.record(checked)
        else:
            module, best, error, settled = challenger, series, checked, is_settled(base, series)
            break
    if baseline.own and module is base_module:
        return run_race(evaluator, baseline.own, [], RaceLimits())
    if error is None:
        error = _verified(evaluator, module)
    # Call overhead inflates a baseline whose dispatches could not be repeated.
    settled = settled and not (module.repeat > 1 and is_far_off(base_module.repeat, base.seconds))
    launch_s = _launch_s(evaluator, module, best.seconds)
    bound = is_launch_bound(module, best.seconds, launch_s)
    # If both are launch-bound, either kernel may be the faster.
    settled = settled and not (bound and is_launch_bound(base_module, base.seconds, launch_s))
    candidate = module.candidate
    default_config = evaluator.toolchain.space.default_config
    markers = tuple(entry.marker for entry in candidate.entries)
    elements, launch_us = prod(evaluator.conv.operands[2].shape), launch_s and launch_s * 1e6
    raced = (base_module, base), *ranked
    return Winner(
        "tuned" if markers else "default_wins",
        candidate if markers else replace(candidate, config=default_config),
        base.timing(),
        best.timing(),
        Evidence(elements, error, markers, len(modules), launch_us, bound),
        default_config,
        default_status=baseline.default_status,
        settled=settled,
        generator=evaluator.toolchain.generator,
        finalists=tuple(Finalist(each.candidate.knobs, series.timing()) for each, series in raced),
    )


def _verified(evaluator: Evaluator, baseline: Module) -> float:
    if isinstance(checked := evaluator.verify(baseline), Trial):
        evaluator.record(checked)
        raise TunerError(f"nothing beat IREE's default, and that failed {checked.message}")
    return checked


def _refitted(evaluator: Evaluator, module: Module) -> Module:
    """Rebuilt with another repeat count, if its calls are much shorter or longer than a sample."""
    seconds = evaluator.seconds(module)
    if not evaluator.can_repeat(module) or not is_far_off(module.repeat, seconds):
        return module
    built = evaluator.harness.run(evaluator.build, module.candidate, repeat=fitting_repeat(seconds))
    return built if isinstance(built, Module) else module


def _race(
    evaluator: Evaluator, baseline: Baseline, modules: list[Module], limits: RaceLimits
) -> list[Series] | None:
    """None if a finalist crashed or hung."""
    timeout_s = 2 * limits.most_s + _CALLS_PER_CONTESTANT * evaluator.run_timeout_s * len(modules)
    harness, ration = evaluator.harness, None
    if limits.baseline_calls is not None and modules[0] is baseline.module:
        ration = Ration(baseline.call_s, limits.baseline_calls)
    arguments = evaluator.conv, modules, limits.least_s, limits.most_s, ration
    try:
        return list(harness.run(harness.runners[0].run, "race", *arguments, timeout_s=timeout_s))
    except Lost as error:
        if len(modules) == 1:
            raise TunerError(f"the baseline failed in the final race: {error}") from None
        return None


def _without_culprit(evaluator: Evaluator, finalists: Sequence[Module]) -> list[Module]:
    """Tries each alone. If none fails again, the last is dropped, so that the retries end."""
    passed = []
    for module in finalists:
        trial, _ = evaluator.trial(module)
        if trial.timing:
            passed.append(module)
        else:
            evaluator.record(trial)
    return passed[: len(finalists) - 1]


def _launch_s(evaluator: Evaluator, module: Module, seconds: float) -> float | None:
    """The time of an empty launch. None if `module`, which takes `seconds`, cannot be near it."""
    if module.repeat == 1 or seconds > _MAX_LAUNCH_S * module.launches:
        return None
    harness, runner = evaluator.harness, evaluator.harness.runners[0]
    if not isinstance(probe := harness.run(evaluator.toolchain.probe), Module):
        return None
    harness.run(runner.prepare, PROBE)
    try:
        arguments = PROBE, [probe], _PROBE_S, 0, None
        (series,) = harness.run(runner.run, "race", *arguments, timeout_s=evaluator.run_timeout_s)
    except Lost:
        return None
    return float(series.seconds)
