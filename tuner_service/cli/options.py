"""The options that several commands share."""

import sys
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from pathlib import Path
from typing import Annotated, Literal

import typer

from tuner_service.files import is_stdout

DeviceUri = Annotated[
    str | None,
    typer.Option(
        "--device",
        metavar="URI",
        help="hip://0, cuda://0, vulkan, local-task or local-sync. By default a GPU, else the CPU.",
    ),
]
Flags = Annotated[
    list[str] | None,
    typer.Option("--flag", metavar="FLAG", help="An iree-compile flag. It is part of the target."),
]
TargetName = Annotated[
    str | None,
    typer.Option(
        "--target", metavar="TARGET", help="A stored target's id, or its architecture's name."
    ),
]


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
Precision = Annotated[
    Literal["f16", "bf16"] | None,
    typer.Option(help="Compute an f32 ONNX model in this type. Its arguments keep theirs."),
]
NoWinograd = Annotated[
    bool, typer.Option("--no-winograd", help="Only kernels that sum the direct method's products.")
]


AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
SpecPath = Annotated[
    Path | None, typer.Option("-o", "--output", metavar="SPEC", help="Write the spec here.")
]


def beside(output: Path | None) -> AbstractContextManager[object]:
    """With `-o /dev/stdout`, what is printed goes to standard error."""
    return redirect_stdout(sys.stderr) if is_stdout(output) else nullcontext()
