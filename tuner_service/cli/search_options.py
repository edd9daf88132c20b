"""The options of the commands that start a search, and the batch that they describe."""

import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Annotated, Any

import typer

from tuner_service.errors import InputError
from tuner_service.importers import Item
from tuner_service.importers.reading import printable
from tuner_service.records import Options
from tuner_service.schemas.requests import MAX_PROBLEMS, BatchRequest, Search, validated

Budget = Annotated[
    float | None,
    typer.Option(
        metavar="SECONDS",
        help="For each problem; 60 by default. More than was spent so far resumes the search.",
    ),
]
Retune = Annotated[bool, typer.Option("--retune", help="Search on where there is a winner.")]
MaxTrials = Annotated[int | None, typer.Option(metavar="N", help="New trials for each problem.")]
SplitK = Annotated[int | None, typer.Option(metavar="N", help="Pin the split of wgrad problems.")]
Strategy = Annotated[str, typer.Option(metavar="NAME", help="surrogate or random.")]
Seed = Annotated[int, typer.Option(metavar="N", help="Of the search.")]
Priority = Annotated[int, typer.Option(metavar="N", help="Higher runs sooner.")]
BatchName = Annotated[str | None, typer.Option("--name", help="A name for the batch.")]

Work = Sequence[tuple[Item, Options]]


def options_of(
    budget: float | None, max_trials: int | None, split_k: int | None, strategy: str, seed: int
) -> Options:
    from tuner_service.search import STRATEGIES

    if strategy not in STRATEGIES:
        raise InputError(f"strategy: {strategy!r} is unknown; use {', '.join(STRATEGIES)}")
    budget_s = Options.budget_s if budget is None else budget
    options = Options(budget_s, max_trials, split_k, strategy, seed)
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


def name_of(sources: Sequence[str]) -> str | None:
    """For a batch that was given none: its files."""
    files = (os.path.basename(source) for source in sources if os.path.isfile(source))
    return printable(", ".join(files))[:500] or None


def batch_request(work: Work, **fields: Any) -> BatchRequest:
    if len(work) > MAX_PROBLEMS:
        raise InputError(f"a batch takes at most {MAX_PROBLEMS} problems, not {len(work)}")
    problems = [
        {"problem": item.conv.to_json(), "count": item.count, **asdict(options)}
        for item, options in work
    ]
    return validated(BatchRequest, problems=problems, **fields)
