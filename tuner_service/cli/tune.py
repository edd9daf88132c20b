"""`tuner tune`."""

import shlex
from pathlib import Path
from typing import Any

import typer

from tuner_service.compiler.spec import Spec, spec_for
from tuner_service.records import Options, Winner

from . import search_options as search
from .batch_run import Result, Tuned, place, tune_all
from .connection import DeviceUri, Flags, TargetName, connect
from .outputs import SpecPath, check_writable, write_spec
from .sources import AsJson, Dims, SkipInvalid, Sources, read_sources
from .tables import print_jobs, print_json, report_failures


def command(
    sources: Sources,
    device: DeviceUri = None,
    budget: search.Budget = None,
    output: SpecPath = None,
    as_json: AsJson = False,
    retune: search.Retune = False,
    max_trials: search.MaxTrials = None,
    split_k: search.SplitK = None,
    strategy: search.Strategy = Options.strategy,
    seed: search.Seed = 0,
    flags: Flags = None,
    target: TargetName = None,
    name: search.BatchName = None,
    dims: Dims = None,
    skip_invalid: SkipInvalid = False,
) -> None:
    """Tune problems on this machine, or with TUNER_SERVER on a service."""
    options = search.options_of(budget, max_trials, split_k, strategy, seed)
    work = search.work_of(read_sources(sources, dims, skip_invalid), options)
    check_writable(output)
    connection = connect()
    where = place(connection, target, device, flags)
    tuned = tune_all(connection, where, work, retune=search.retune_of(retune, budget), name=name)
    report(tuned, output, as_json)
    raise typer.Exit(tuned.exit_status)


def report(tuned: Tuned, output: Path | None, as_json: bool) -> None:
    """Writes the specs, and prints the results with the flags that use them."""
    jobs = [result.job for result in tuned.results]
    winners = [result.winner for result in tuned.results if result.winner]
    whole = spec_for(tuned.target, winners)
    flags = write_spec(whole, output) if winners and (output or not as_json) else []

    def flags_of(winner: Winner) -> list[str]:
        served = flags and (len(winners) == 1 or _holds(whole, winner))
        return flags if served else write_spec(spec_for(tuned.target, [winner]))

    if as_json:
        report_failures(jobs)
        print_json([_entry(r, flags_of(r.winner) if r.winner else None) for r in tuned.results])
        return
    print_jobs(jobs)
    if flags:
        print(f"\nCompile with:\n  iree-compile INPUT.mlir -o OUT.vmfb {shlex.join(flags)}")


def _holds(spec: Spec, winner: Winner) -> bool:
    """Another winner may have taken one of its root ops."""
    return bool(winner.candidate.entries) and set(winner.candidate.entries) <= set(spec.entries)


def _entry(result: Result, flags: list[str] | None) -> dict[str, Any]:
    job, won = result.job, result.job.result
    figures = "baseline_us", "best_us", "speedup", "config", "knobs"
    return {
        "key": job.key,
        "problem": result.item.conv.to_json(),
        "count": result.item.count,
        "status": won.status if won else "failed",
        **{name: getattr(won, name, None) for name in figures},
        "compile_flags": flags,
        "target": job.target,
        "job": job.id,
        "trials": job.progress.trials,
        "cached": job.cached,
        "error": None if won else job.error or "cancelled",
    }
