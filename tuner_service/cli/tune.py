"""`tuner tune`."""

import shlex
import sys
from typing import Annotated, Any

import typer

from tuner_service.build.outputs import check_spec_output
from tuner_service.build.tuning import Interrupted, Result, Tuned, tune_model
from tuner_service.build.work import name_of
from tuner_service.compiler.flags import check_flags
from tuner_service.records import Options

from . import options as opt
from . import progress
from .options import AsJson, DeviceUri, Flags, SpecPath, TargetName, beside
from .sources import Dims, SkipInvalid, Sources, models_and_problems, parse_dims
from .tables import note, print_jobs, print_json, report_notes
from .verdicts import trust


def command(
    sources: Sources,
    device: DeviceUri = None,
    budget: opt.Budget = None,
    total_budget: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="For all problems, shared by the time they take."),
    ] = None,
    output: SpecPath = None,
    as_json: AsJson = False,
    retune: opt.Retune = False,
    max_trials: opt.MaxTrials = None,
    split_k: opt.SplitK = None,
    strategy: opt.Strategy = Options.strategy,
    seed: opt.Seed = 0,
    no_winograd: opt.NoWinograd = False,
    flags: Flags = None,
    target: TargetName = None,
    name: opt.BatchName = None,
    dims: Dims = None,
    precision: opt.Precision = None,
    skip_invalid: SkipInvalid = False,
) -> None:
    """Tune problems, or a model's convolutions, here or with TUNER_SERVER on a service.

    A model's own iree-compile flags follow `--`.
    """
    check_flags(flags or ())
    check_spec_output(output, sources)
    read, passed, left_out = models_and_problems(sources, dims, skip_invalid)
    try:
        with progress.display() as show:
            tuned = tune_model(
                read,
                device=device,
                target=target,
                budget=budget,
                total_budget=total_budget,
                output=output,
                retune=retune,
                max_trials=max_trials,
                split_k=split_k,
                strategy=strategy,
                seed=seed,
                winograd=not no_winograd,
                flags=[*(flags or ()), *passed],
                name=name or name_of(sources),
                dims=parse_dims(dims),
                precision=precision,
                skip_invalid=skip_invalid,
                left_out=left_out,
                on_message=note,
                on_progress=show,
            )
    except Interrupted as stopped:
        tuned = stopped.result
        note(progress.STOPPED)
    with beside(output):
        _report(tuned, as_json, shared=bool(output))
        if tuned.coverage:
            sys.stdout.flush()
            note(str(tuned.coverage))
    raise typer.Exit(130 if tuned.interrupted else int(len(tuned.winners) < len(tuned.results)))


def _report(tuned: Tuned, as_json: bool, *, shared: bool) -> None:
    jobs = [result.job for result in tuned.results]
    if as_json:
        report_notes(jobs)
        flags = tuned.flags_by_key(shared=shared)
        print_json([_entry(result, flags.get(result.job.key)) for result in tuned.results])
        return
    print_jobs(jobs)
    if flags_line := shlex.join(tuned.compile_flags):
        print(f"\nCompile with:\n  iree-compile INPUT.mlir -o OUT.vmfb {flags_line}")


def _entry(result: Result, flags: list[str] | None) -> dict[str, Any]:
    job, won = result.job, result.job.result
    figures = "baseline_us", "best_us", "speedup", "config", "knobs"
    return {
        "key": job.key,
        "problem": result.item.conv.to_json(),
        "count": result.item.count,
        "status": won.status if won else "failed",
        **{name: getattr(won, name, None) for name in figures},
        **trust(won),
        "compile_flags": flags,
        "target": job.target,
        "job": job.id,
        "trials": job.progress.trials,
        "cached": job.cached,
        "error": None if won else job.error or "cancelled",
    }
