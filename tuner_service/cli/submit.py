"""`tuner submit`."""

from typing import Annotated

import typer

from tuner_service.build import work
from tuner_service.build.flags import UserFlags
from tuner_service.build.layers import layers_to_tune
from tuner_service.connection import connect, target_name
from tuner_service.errors import InputError
from tuner_service.listener import Listener
from tuner_service.records import Options

from . import options as opt
from .options import AsJson, DeviceUri, Flags, TargetName
from .sources import Dims, SkipInvalid, Sources, models_and_problems, parse_dims
from .tables import batch_line, note, print_json


def command(
    sources: Sources,
    target: TargetName = None,
    budget: opt.Budget = None,
    priority: opt.Priority = 0,
    name: opt.BatchName = None,
    as_json: AsJson = False,
    retune: opt.Retune = False,
    max_trials: opt.MaxTrials = None,
    split_k: opt.SplitK = None,
    strategy: opt.Strategy = Options.strategy,
    seed: opt.Seed = 0,
    no_winograd: opt.NoWinograd = False,
    idempotency_key: Annotated[
        str | None, typer.Option(metavar="KEY", help="Repeating it makes no second batch.")
    ] = None,
    device: DeviceUri = None,
    flags: Flags = None,
    dims: Dims = None,
    skip_invalid: SkipInvalid = False,
) -> None:
    """Queue problems for the workers, and print the batch's id."""
    options = work.options_of(
        budget,
        max_trials=max_trials,
        split_k=split_k,
        strategy=strategy,
        seed=seed,
        winograd=not no_winograd,
    )
    named = target_name(target, device, flags, Listener(note))
    read, passed, left_out = models_and_problems(sources, dims, skip_invalid)
    if passed:
        raise InputError(f"{passed[0]}: give a target's flags with --flag")
    layers = layers_to_tune(
        read, lambda: None, UserFlags.parse([]), parse_dims(dims), skip_invalid, Listener(note)
    )
    request = work.batch_request(
        work.work_of(layers.items, options),
        models=layers.models,
        left_out=left_out + len(layers.left_out),
        target=named,
        retune=work.retune_of(retune, budget),
        priority=priority,
        name=name or work.name_of(sources),
    )
    batch = connect().submit(request, idempotency_key)
    for warning in batch.warnings:
        note(f"warning: {warning}")
    note(batch_line(batch))
    if as_json:
        print_json(batch)
    else:
        print(batch.id)
