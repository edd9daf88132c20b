"""Problems with the options of their searches, and the batch that they describe."""

import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from tuner_service.errors import InputError
from tuner_service.importers import Item
from tuner_service.importers.reading import printable
from tuner_service.records import Options
from tuner_service.schemas.requests import MAX_PROBLEMS, BatchRequest, Search, validated

Work = Sequence[tuple[Item, Options]]


def options_of(budget: float | None, *, strategy: str, **search: Any) -> Options:
    from tuner_service.search import strategy_named

    strategy_named(strategy)
    options = Options(Options.budget_s if budget is None else budget, strategy=strategy, **search)
    validated(Search, **asdict(options))
    return options


def work_of(items: Sequence[Item], options: Options) -> Work:
    """`--split-k` goes before the split that a source asks for."""
    if options.split_k and all(item.conv.direction != "wgrad" for item in items):
        raise InputError("--split-k applies to wgrad problems, and there is none")
    return [(item, replace(options, split_k=options.split_k or item.split_k)) for item in items]


def retune_of(retune: bool, budget: float | None) -> bool | None:
    """As `BatchRequest.retune`. The default budget never asks for more."""
    return True if retune else False if budget is None else None


def name_of(sources: Sequence[str | os.PathLike[str]]) -> str | None:
    """For a batch that was given none: its files."""
    files = (os.path.basename(source) for source in sources if os.path.isfile(source))
    return printable(", ".join(files))[:500] or None


def batch_request(work: Work, **fields: Any) -> BatchRequest:
    if len(work) > MAX_PROBLEMS:
        raise InputError(f"a batch takes at most {MAX_PROBLEMS} problems, not {len(work)}")
    shared = {"budget_s": None} if fields.get("total_budget_s") else {}
    problems = [
        {"problem": item.conv.to_json(), "count": item.count, **asdict(options), **shared}
        for item, options in work
    ]
    return validated(BatchRequest, problems=problems, **fields)
