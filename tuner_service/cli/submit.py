"""`tuner submit`."""

from typing import Annotated

import typer

from tuner_service.records import Options

from . import search_options as search
from .connection import connect, submit, target_name
from .sources import AsJson, Dims, SkipInvalid, Sources, read_sources
from .tables import batch_line, note, print_json
from .target_options import DeviceUri, Flags, TargetName


def command(
    sources: Sources,
    target: TargetName = None,
    budget: search.Budget = None,
    priority: search.Priority = 0,
    name: search.BatchName = None,
    as_json: AsJson = False,
    retune: search.Retune = False,
    max_trials: search.MaxTrials = None,
    split_k: search.SplitK = None,
    strategy: search.Strategy = Options.strategy,
    seed: search.Seed = 0,
    idempotency_key: Annotated[
        str | None, typer.Option(metavar="KEY", help="Repeating it makes no second batch.")
    ] = None,
    device: DeviceUri = None,
    flags: Flags = None,
    dims: Dims = None,
    skip_invalid: SkipInvalid = False,
) -> None:
    """Queue problems for the workers, and print the batch's id."""
    options = search.options_of(budget, max_trials, split_k, strategy, seed)
    request = search.batch_request(
        search.work_of(read_sources(sources, dims, skip_invalid), options),
        target=target_name(target, device, flags),
        retune=search.retune_of(retune, budget),
        priority=priority,
        name=name or search.name_of(sources),
    )
    batch = submit(connect(), request, idempotency_key)
    note(batch_line(batch))
    if as_json:
        print_json(batch)
    else:
        print(batch.id)
