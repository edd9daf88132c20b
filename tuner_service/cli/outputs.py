"""The option `-o`, and keeping reports out of what it writes."""

import sys
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from tuner_service.files import is_stdout

SpecPath = Annotated[
    Path | None, typer.Option("-o", "--output", metavar="SPEC", help="Write the spec here.")
]


def beside(output: Path | None) -> AbstractContextManager[object]:
    """With `-o /dev/stdout`, what is printed goes to standard error."""
    return redirect_stdout(sys.stderr) if is_stdout(output) else nullcontext()
