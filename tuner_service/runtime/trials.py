"""One module's checks, with every failure as a trial."""

import time
from dataclasses import replace

from tuner_service.problem import Conv
from tuner_service.process.isolation import Lost
from tuner_service.records import Module, Trial

from .runner import Runner


def run_trial(
    runner: Runner, module: Module, conv: Conv, best_us: float, timeout_s: float
) -> Trial:
    runner.prepare(conv)
    started = time.monotonic()
    trial = module.trial("measured")
    try:
        outcome = runner.run("measure", conv, module, best_us, timeout_s=timeout_s)
    except Lost as error:
        trial = module.trial(error.status, str(error))
    else:
        if isinstance(outcome, str):
            trial = module.trial("wrong_result", outcome)
        else:
            trial = replace(trial, timing=outcome)
    return replace(trial, run_s=time.monotonic() - started)


def verify(runner: Runner, module: Module, conv: Conv, timeout_s: float) -> float | Trial:
    """Its largest error on real-valued data."""
    runner.prepare(conv, real=True)
    try:
        outcome: float | str = runner.run("verify", conv, module, timeout_s=timeout_s)
    except Lost as error:
        return module.trial(error.status, f"on real-valued data or outliers: {error}")
    if isinstance(outcome, str):
        # Its scratch memory must not lend right values to the next one.
        runner.close()
        return module.trial("wrong_result", outcome)
    return outcome
