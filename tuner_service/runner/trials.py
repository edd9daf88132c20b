"""One module's trial, and the final race that makes a winner."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod
from typing import Any

from tuner_service.errors import TunerError
from tuner_service.problem import Conv
from tuner_service.records import Evidence, Module, Timing, Trial, Winner

from .runner import RunError, Runner
from .timing import beats

FINALISTS = 4


def candidate_timeout_s(default: Trial) -> float:
    """What takes several times as long as the default cannot win."""
    return 3 + 4 * default.run_s


def run_trial(runner: Runner, module: Module, best_us: float, timeout_s: float) -> Trial:
    started = time.monotonic()
    trial = module.trial("measured")
    try:
        outcome = runner.call("measure", module.vmfb, module.repeat, best_us, timeout_s=timeout_s)
    except RunError as error:
        trial = module.trial(error.status, str(error))
    else:
        if isinstance(outcome, str):
            trial = module.trial("wrong_result", outcome)
        else:
            trial = replace(trial, timing=outcome)
    return replace(trial, run_s=time.monotonic() - started)


def run_final(
    runner: Runner,
    conv: Conv,
    default: Module,
    finalists: Sequence[Module],
    *,
    seconds: float,
    call_timeout_s: float,
    default_config: dict[str, Any],
    on_trial: Callable[[Trial], None],
) -> Winner:
    """Every module given has passed its trial. One that fails here becomes a trial again."""
    field = [default, *finalists]
    timeout_s = seconds + 12 * call_timeout_s * len(field)
    try:
        timings: list[Timing] = runner.call(
            "race", [module.vmfb for module in field], default.repeat, seconds, timeout_s=timeout_s
        )
    except RunError as error:
        if not finalists:
            raise TunerError(f"IREE's default failed in the final race: {error}") from None
        sound = _without_culprit(runner, finalists, call_timeout_s, on_trial)
        return run_final(
            runner,
            conv,
            default,
            sound,
            seconds=seconds,
            call_timeout_s=call_timeout_s,
            default_config=default_config,
            on_trial=on_trial,
        )
    baseline = timings[0]
    ranked = sorted(zip(finalists, timings[1:], strict=True), key=lambda pair: pair[1].median_us)
    runner.call("prepare_real_values", timeout_s=math.inf)
    for module, best in [
        *(pair for pair in ranked if beats(pair[1], baseline)),
        (default, baseline),
    ]:
        checked = _verify(runner, module, call_timeout_s)
        if isinstance(checked, Trial):
            on_trial(checked)
            # Its scratch memory must not lend right values to the next one.
            runner.close()
            continue
        markers = tuple(entry.marker for entry in module.candidate.entries)
        evidence = Evidence(prod(conv.operands[2].shape), checked, markers, len(field))
        if module is default:
            candidate = replace(default.candidate, config=default_config)
            return Winner("default_wins", candidate, baseline, best, evidence, default_config)
        return Winner("tuned", module.candidate, baseline, best, evidence, default_config)
    raise TunerError(f"nothing beat IREE's default, and it is wrong: {checked.message}")  # type: ignore[union-attr]


def _verify(runner: Runner, module: Module, timeout_s: float) -> float | Trial:
    try:
        outcome: float | str = runner.call("verify", module.vmfb, timeout_s=timeout_s)
    except RunError as error:
        return module.trial(error.status, f"on real-valued data: {error}")
    if isinstance(outcome, str):
        return module.trial("wrong_result", f"on real-valued data: {outcome}")
    return outcome


def _without_culprit(
    runner: Runner, finalists: Sequence[Module], timeout_s: float, on_trial: Callable[[Trial], None]
) -> Sequence[Module]:
    """Tries each alone. If none fails again, the last one goes, so that the retries end."""
    sound = []
    for module in finalists:
        trial = run_trial(runner, module, math.inf, timeout_s)
        if trial.status == "measured":
            sound.append(module)
        else:
            on_trial(trial)
    return sound[: len(finalists) - 1]
