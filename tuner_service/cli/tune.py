"""`tuner tune`."""

import math
import shlex
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from tuner_service.backends import spec_for
from tuner_service.compiler.spec import Spec
from tuner_service.errors import InputError
from tuner_service.files import check_writable
from tuner_service.models.loading import kind_of
from tuner_service.models.user_flags import UserFlags
from tuner_service.records import Options, Winner

from . import models
from . import search_options as search
from .batch_run import Result, Tuned, place, target_of, tune_all
from .connection import connect
from .outputs import SpecPath, write_spec
from .sources import AsJson, Dims, SkipInvalid, Sources, parse_dims, read_sources
from .tables import print_jobs, print_json, report_failures
from .target_options import DeviceUri, Flags, TargetName


def command(
    sources: Sources,
    device: DeviceUri = None,
    budget: search.Budget = None,
    total_budget: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="For all problems, shared by the time they take."),
    ] = None,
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
    """Tune problems, or a model's convolutions, here or with TUNER_SERVER on a service.

    A model's own iree-compile flags follow `--`.
    """
    started = time.monotonic()
    if budget is not None and total_budget is not None:
        raise InputError("give either --budget or --total-budget")
    if total_budget is not None and not 0 < total_budget < math.inf:
        raise InputError("--total-budget: must be above 0")
    options = search.options_of(budget, max_trials, split_k, strategy, seed)
    sources, passed = models.split_flags(sources)
    paths = [source for source in sources if kind_of(source)]
    plain = [source for source in sources if source not in paths]
    user = UserFlags.parse(passed) if paths else UserFlags(passed, [], "")
    items = read_sources(plain, dims, skip_invalid) if plain or not paths else []
    check_writable(output)
    connection = connect()
    where = place(connection, target, device, [*(flags or ()), *user.of_target])
    for path in paths:
        chosen = target_of(connection, where)
        items += models.read_model(Path(path), parse_dims(dims), chosen, user, skip_invalid)
    work = search.work_of(models.merged(items), options)

    def run(some: search.Work, again: bool | None) -> Tuned:
        return tune_all(connection, where, some, retune=again, name=name or search.name_of(sources))

    if total_budget is None:
        tuned = run(work, search.retune_of(retune, budget))
    else:
        tuned = models.tune_within(started + total_budget, work, retune, run)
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
