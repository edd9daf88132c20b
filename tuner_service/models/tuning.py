"""Tuning a model's convolutions, here or on the service."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path

from tuner_service.backends import make_spec
from tuner_service.compiler.spec import Spec, best_entries
from tuner_service.connection import Connection, Site, connect
from tuner_service.errors import InputError
from tuner_service.files import check_writable
from tuner_service.importers import Item
from tuner_service.importers.sizes import Dims
from tuner_service.listener import Listener, OnMessage, OnProgress
from tuner_service.records import Options, Target, Winner
from tuner_service.records.options import MAX_BUDGET_S
from tuner_service.schemas.jobs import JobView
from tuner_service.schemas.requests import BatchRequest

from . import budget as budgeting
from .sources import Source, flags_for, problems_of
from .spec_files import write_spec
from .winners import look_up
from .work import Work, batch_request, name_of, options_of, retune_of, work_of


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
    """For stock `iree-compile`, with all the winners. Empty if there is none."""
    warnings: list[str] = field(default_factory=list)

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
        whole, alone = set(best_entries(self.winners)), len(self.winners) == 1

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
    skip_invalid: bool = False,
    on_message: OnMessage | None = None,
    on_progress: "OnProgress | None" = None,
) -> Tuned:
    """What `tuner tune` does. A job that fails is a result without a winner."""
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
    check_writable(path, may_be_folder=True)
    with closing(connect()) as connection:
        site = connection.site(target, device, user.of_target, listener)
        items = problems_of(sources, lambda: site.target, user, dims or {}, skip_invalid, listener)

        def run(work: Work, again: bool | None) -> Tuned:
            request = batch_request(work, retune=again, name=name)
            return _run(connection, site, request, [item for item, _ in work], winograd)

        work = work_of(items, options)
        if total_budget is None:
            tuned = run(work, retune_of(retune, budget))
        else:
            tuned = _within(started + total_budget, work, retune, run, listener)
    written = write_spec(tuned.spec_of(tuned.results), path) if tuned.winners else []
    tuned = replace(tuned, compile_flags=written, warnings=listener.warnings)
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


def _within(
    deadline: float,
    work: Work,
    retune: bool,
    run: Callable[[Work, bool], Tuned],
    listener: Listener,
) -> Tuned:
    """A short pass over all layers, then the rest of the time where the model's time goes."""

    def with_budgets(seconds: Mapping[str, float]) -> list[tuple[Item, Options]]:
        return [
            (item, replace(options, budget_s=min(seconds[item.conv.key], MAX_BUDGET_S)))
            for item, options in work
            if item.conv.key in seconds
        ]

    flops = {item.conv.key: item.count * item.conv.flops for item, _ in work}
    shares = budgeting.first_pass(max(deadline - time.monotonic(), 1), flops)
    if len(shares) < len(work):
        listener.warn(f"the budget reaches only the largest {len(shares)} of {len(work)} problems")
    first = run(with_budgets(shares), retune)
    times = {
        result.job.key: result.item.count * result.winner.best.median_us
        for result in first.results
        if result.winner and not result.job.cached
    }
    shares = budgeting.second_pass(deadline - time.monotonic(), times)
    if first.interrupted or not shares:
        return first
    second = run(with_budgets(shares), True)
    later = {result.job.key: result for result in second.results if result.winner}
    return replace(second, results=[later.get(each.job.key, each) for each in first.results])
