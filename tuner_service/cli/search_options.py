"""The options of the commands that start a search."""

from typing import Annotated

import typer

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
NoWinograd = Annotated[
    bool, typer.Option("--no-winograd", help="Only kernels that sum the direct method's products.")
]
