"""`tuner tune` for whole models."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tuner_service.errors import InputError
from tuner_service.importers import Item
from tuner_service.importers.reading import merge_into
from tuner_service.models import budget
from tuner_service.models.loading import open_model
from tuner_service.models.user_flags import UserFlags
from tuner_service.records import Options, Target
from tuner_service.records.options import MAX_BUDGET_S

from .batch_run import Tuned
from .search_options import Work
from .tables import note


def split_flags(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Sources, and the compiler's flags: all from the first word after `--` that has a dash."""
    first = next((i for i, word in enumerate(words) if word[:1] == "-" and word != "-"), len(words))
    return list(words[:first]), list(words[first:])


def read_model(
    path: Path, dims: Mapping[str, int], target: Target, flags: UserFlags, skip_invalid: bool
) -> list[Item]:
    with open_model(path, dims, weights=False) as model:
        found = model.survey([*target.flags, *flags.beside(target)])
    for reason in found.unsupported:
        note(f"{path}: cannot be tuned: {reason}")
    if found.unsupported and found.layers and not skip_invalid:
        raise InputError("some convolutions cannot be tuned: pass --skip-invalid for the others")
    if not found.layers:
        which = " that can be tuned" if found.unsupported else ""
        raise InputError(f"{path}: the model has no convolutions{which}")
    return [Item(layer.conv) for layer in found.layers]


def merged(items: Sequence[Item]) -> list[Item]:
    by_key: dict[str, Item] = {}
    for item in items:
        merge_into(by_key, item)
    return list(by_key.values())


def tune_within(
    deadline: float, work: Work, retune: bool, run: Callable[[Work, bool], Tuned]
) -> Tuned:
    """A short pass over all layers, then the rest of the time where the model's time goes."""

    def with_budgets(seconds: Mapping[str, float]) -> list[tuple[Item, Options]]:
        return [
            (item, replace(options, budget_s=min(seconds[item.conv.key], MAX_BUDGET_S)))
            for item, options in work
            if item.conv.key in seconds
        ]

    flops = {item.conv.key: item.count * item.conv.flops for item, _ in work}
    shares = budget.first_pass(max(deadline - time.monotonic(), 1), flops)
    if len(shares) < len(work):
        note(f"The budget reaches only the largest {len(shares)} of {len(work)} problems.")
    first = run(with_budgets(shares), retune)
    times = {
        result.job.key: result.item.count * result.winner.best.median_us
        for result in first.results
        if result.winner and not result.job.cached
    }
    shares = budget.second_pass(deadline - time.monotonic(), times)
    if first.interrupted or not shares:
        return first
    second = run(with_budgets(shares), True)
    later = {result.job.key: result for result in second.results if result.winner}
    return replace(second, results=[later.get(each.job.key, each) for each in first.results])
