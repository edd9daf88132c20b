"""SOURCE arguments: a file, `-`, or a literal."""

import os
import sys
from typing import Annotated

import typer

from tuner_service.errors import InputError
from tuner_service.importers import Item, Reading, read_bytes, read_file, read_text

Sources = Annotated[
    list[str],
    typer.Argument(
        metavar="SOURCE...",
        help="A file, - for standard input, or a literal: JSON or a driver command.",
        show_default=False,
    ),
]
Dims = Annotated[
    list[str] | None,
    typer.Option("--dim", metavar="NAME=SIZE", help="A symbolic ONNX size, such as batch=8."),
]
SkipInvalid = Annotated[
    bool, typer.Option("--skip-invalid", help="Report bad lines and go on without them.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]


def parse_dims(settings: list[str] | None) -> dict[str, int]:
    return {name: int(size) for name, _, size in (s.rpartition("=") for s in settings or ())}


def read_sources(
    sources: list[str], dims: list[str] | dict[str, int] | None = None, skip_invalid: bool = False
) -> list[Item]:
    """`dims` is the value of `--dim`, or what `parse_dims` made of it."""
    sizes = dims if isinstance(dims, dict) else parse_dims(dims)
    readings = [_read(source, sizes) for source in sources]
    errors = [error for reading in readings for error in reading.errors]
    for error in errors:
        print(error, file=sys.stderr)
    items = [item for reading in readings for item in reading.items]
    if not items or (errors and not skip_invalid):
        raise InputError("the input has bad lines" if errors else "no problems found")
    return items


def read_one(source: str, dims: list[str] | dict[str, int] | None = None) -> Item:
    items = read_sources([source], dims)
    if len(items) > 1:
        raise InputError(f"this command takes one problem, and the source has {len(items)}")
    return items[0]


def _read(source: str, dims: dict[str, int]) -> Reading:
    if source == "-":
        return read_bytes(sys.stdin.buffer.read(), "<stdin>", dims)
    if os.path.exists(source):
        return read_file(source, dims)
    return read_text(source, "<argument>", dims)
