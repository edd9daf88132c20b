"""Tuning a model's convolutions, here or on the service."""

import math
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, cast

from tuner_service.backends import make_spec
from tuner_service.compiler.spec import Spec, best_entries
from tuner_service.connection import Connection, Site, connect
from tuner_service.errors import InputError
from tuner_service.importers import Item
from tuner_service.importers.sizes import Dims
from tuner_service.listener import Listener, OnMessage, OnProgress
from tuner_service.records import Entry, Options, Target, Winner
from tuner_service.records.options import Precision
from tuner_service.schemas.jobs import JobView
from tuner_service.schemas.requests import MAX_TOTAL_BUDGET_S, BatchRequest

from .layers import Source, flags_for, layers_to_tune
from .outputs import check_spec_output
from .racing.races import Racing
from .report import Coverage
from .spec_files import write_spec
from .winners import look_up
from .work import batch_request, name_of, options_of, retune_of, work_of

if TYPE_CHECKING:
    from tuner_service.connection.local import LocalSite

_EARLY = 0.8
"""Of a total budget. A search that it cuts short runs longer."""
_ENDING_SHARE, _ENDING_S = 0.05, 3.0
"""Kept of a total budget for the command's own end: the smaller of the two."""


@dataclass(frozen=True)
class Result:
    item: Item
    job: JobView
    winner: Winner | None
    """With its entries. None if the job failed or was cancelled."""


@dataclass(frozen=True)
class Tuned:
    target: Target
    results: list[Result]
    """In the order of the problems."""
    interrupted: bool
    compile_flags: list[str] = field(default_factory=list)
    """For stock `iree-compile`, with the winners for the sources' own ops. Empty without one."""
    warnings: list[str] = field(default_factory=list)
    entries: Sequence[Entry] = ()
    """Those of `compile_flags`."""
    coverage: Coverage | None = None
    """Where a model was given."""

    @property
    def winners(self) -> list[Winner]:
        return [result.winner for result in self.results if result.winner]

    def spec_of(self, results: Sequence[Result]) -> Spec:
        won = [each for each in results if each.winner and each.winner.candidate.entries]
        adapters = [adapter for each in won for adapter in each.item.adapters]
        winners = (each.winner for each in won if each.winner)
        return make_spec(self.target, [*adapters, *best_entries(winners)])

    def flags_by_key(self, *, shared: bool) -> dict[str, list[str]]:
        """Of a spec of its own, unless it may be `shared` and no other has taken its root ops."""
        whole = set(self.entries)
        alone = len(self.winners) == 1 and self.compile_flags

        def flags(result: Result, winner: Winner) -> list[str]:
            own = winner.candidate.entries
            if alone or (shared and own and whole.issuperset(own)):
                return self.compile_flags
            return write_spec(self.spec_of([result]))

        return {each.job.key: flags(each, each.winner) for each in self.results if each.winner}


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, once the batch is cancelled and its trials are stored."""

    def __init__(self, result: Tuned) -> None:
        self.result = result


def tune_model(
    model: Source | Sequence[Source],
    *,
    device: str | None = None,
    target: str | None = None,
    budget: float | None = None,
    total_budget: float | None = None,
    output: str | PathLike[str] | None = None,
    retune: bool = False,
    max_trials: int | None = None,
    split_k: int | None = None,
    strategy: str = Options.strategy,
    seed: int = 0,
    winograd: bool = True,
    flags: Sequence[str] = (),
    name: str | None = None,
    dims: Dims | None = None,
    precision: Precision | None = None,
    skip_invalid: bool = False,
    left_out: int = 0,
    on_message: OnMessage | None = None,
    on_progress: "OnProgress | None" = None,
) -> Tuned:
    """What `tuner tune` does. A job that fails is a result without a winner.

    `left_out` counts the bad lines that the caller dropped, for the batch's page.
    """
    started, listener = time.monotonic(), Listener(on_message, on_progress)
    if budget is not None and total_budget is not None:
        raise InputError("give either --budget or --total-budget")
    if total_budget is not None and not 0 < total_budget < math.inf:
        raise InputError("--total-budget: must be above 0")
    search = {"max_trials": max_trials, "split_k": split_k, "seed": seed, "winograd": winograd}
    options = options_of(budget, strategy=strategy, **search)
    sources = [model] if isinstance(model, str | PathLike | Item) else model
    if not sources:
        raise InputError("there is nothing to tune: give a model or a problem")
    name = name or name_of([source for source in sources if not isinstance(source, Item)])
    user, path = flags_for(sources, flags), Path(output) if output else None
    check_spec_output(path, sources, flags)
    with closing(connect()) as connection:
        site = connection.site(target, device, user.of_target, listener)
        wanted = layers_to_tune(
            sources,
            lambda: site.target,
            user,
            dims or {},
            skip_invalid,
            listener,
            precision=precision,
            for_specs=bool(path),
        )
        items = [*wanted.items, *wanted.for_specs]
        if wanted.models and len(items) > 1 and not (budget or total_budget or site.has_fleet):
            total_budget = Options.budget_s * len(items)
        racing = None
        if not site.has_fleet and max_trials != 0:
            racing = Racing(cast("LocalSite", site), wanted.subgraphs, options, retune)
        deadline = math.inf
        if total_budget:
            deadline = started + total_budget - min(_ENDING_SHARE * total_budget, _ENDING_S)
            left_s = deadline - time.monotonic()
            left_s -= racing.share_s(left_s, len(items)) if racing else 0
            total_budget = min(max(left_s, 1), MAX_TOTAL_BUDGET_S)
        request = batch_request(
            work_of(items, options),
            retune=retune_of(retune, budget),
            name=name,
            total_budget_s=total_budget,
            models=wanted.models,
            left_out=left_out + len(wanted.left_out),
        )
        tuned = _run(connection, site, request, items, winograd)
        spent_s = time.monotonic() - started
        if racing and not tuned.interrupted:
            renewed = {x.job.key for x in tuned.results if x.winner and not x.job.cached}
            try:
                racing.run(deadline, renewed)
            except KeyboardInterrupt:
                tuned = replace(tuned, interrupted=True)
    reached = [each for each in tuned.results if each.job.state != "out_of_budget"]
    if len(reached) < len(items):
        listener.warn(
            f"the budget reaches only the largest {len(reached)} of {len(items)} problems"
        )
    searched = max_trials is None and sum(bool(x.winner) and not x.job.cached for x in reached) > 1
    if (
        searched
        and len(reached) == len(items)
        and not tuned.interrupted
        and spent_s < _EARLY * (total_budget or 0)
    ):
        listener.note(
            f"The search stopped after {spent_s:.0f} s: no layer has enough left to gain."
        )
    coverage = wanted.coverage({each.job.key for each in reached if each.winner})
    tuned = replace(tuned, results=reached, coverage=coverage)
    own = [each for each in reached if each.winner and each.job.key not in wanted.planned_only]
    spec = tuned.spec_of(own)
    written = write_spec(spec, path) if own else []
    tuned = replace(tuned, compile_flags=written, warnings=listener.warnings, entries=spec.entries)
    if tuned.interrupted:
        raise Interrupted(tuned)
    return tuned


def _run(
    connection: Connection, site: Site, request: BatchRequest, items: list[Item], winograd: bool
) -> Tuned:
    batch, interrupted = site.run(request)
    target = connection.target(batch.target).to_record()
    jobs = {job.key: job for job in batch.jobs}
    current = look_up(connection, target, [item.conv for item in items], winograd).winners

    def winner_of(job: JobView) -> Winner | None:
        if not job.result:
            return None
        if (winner := current.get(job.key)) and winner.id == job.result.id:
            return winner
        return connection.winner(job.result.id).to_record()

    results = [Result(item, job := jobs[item.conv.key], winner_of(job)) for item in items]
    return Tuned(target, results, interrupted)
