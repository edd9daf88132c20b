"""SOURCE arguments: a file, `-`, or a literal."""

import os
import re
import sys
from difflib import get_close_matches
from typing import Annotated

import typer

from tuner_service.errors import InputError
from tuner_service.importers import Item, Reading, read_file, read_stream, read_text, sizes
from tuner_service.importers.reading import merge_into
from tuner_service.importers.sizes import parse_dims as parse_dims
from tuner_service.text import printable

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
    typer.Option("--dim", metavar="NAME=SIZE", help="A dynamic size: batch=8, or batch=1,4,8."),
]
SkipInvalid = Annotated[
    bool, typer.Option("--skip-invalid", help="Report bad lines and go on without them.")
]


def read_sources(
    sources: list[str], dims: list[str] | None, skip_invalid: bool
) -> tuple[list[Item], int]:
    """Also the count of bad lines."""
    items, bad = _read_all(sources, dims)
    if not items:
        raise InputError("no problem could be read")
    if bad and not skip_invalid:
        raise InputError("the input has bad lines: mend them, or pass --skip-invalid")
    return items, bad


def models_and_problems(
    words: list[str], dims: list[str] | None, skip_invalid: bool
) -> tuple[list[str | Item], list[str], int]:
    """Then the compiler's flags, from the first word with a dash, and the count of bad lines."""
    from tuner_service.build.model import kind_of

    first = next((i for i, word in enumerate(words) if word[:1] == "-" and word != "-"), len(words))
    models = [source for source in words[:first] if kind_of(source)]
    plain = [source for source in words[:first] if source not in models]
    items, bad = read_sources(plain, dims, skip_invalid) if plain else ([], 0)
    return [*items, *models], words[first:], bad


def read_one(source: str, dims: list[str] | None = None) -> Item:
    items, bad = _read_all([source], dims)
    if bad:
        raise InputError("the input has bad lines")
    if len(items) > 1:
        one_layer = len({item.conv.direction for item in items}) == len(items)
        hint = " (a MIOpenDriver command without -F has all three directions)" if one_layer else ""
        raise InputError(f"this command takes one problem, and the source has {len(items)}{hint}")
    return items[0]


def _read_all(sources: list[str], dims: list[str] | None) -> tuple[list[Item], int]:
    bound = parse_dims(dims)
    items: dict[str, Item] = {}
    bad = 0
    for position, source in enumerate(sources, 1):
        reading = _read(source, f"<argument {position}>", bound)
        sys.stderr.writelines(f"warning: {warning}\n" for warning in reading.warnings)
        sys.stderr.writelines(f"{error}\n" for error in reading.errors)
        bad += len(reading.errors)
        for item in reading.items:
            merge_into(items, item)
    return list(items.values()), bad


def _read(source: str, label: str, dims: sizes.Dims) -> Reading:
    if source == "-":
        return read_stream(sys.stdin.buffer, "<stdin>", dims)
    if os.path.exists(source):
        from tuner_service.build.model import kind_of

        if kind_of(source) == "mlir":
            from tuner_service.build.listing import read_model

            with open(source, "rb") as file:
                return read_model(file, source, dims)[0]
        return read_file(source, dims)
    reading = read_text(source, label, dims)
    unrecognised = not reading.items and reading.errors[0].line is None
    if unrecognised and not re.search(r"[{\n]|^\[", source):
        raise InputError(printable(f"{source[:300]}: no such file{_nearest_file(source)}"))
    return reading


def _nearest_file(path: str) -> str:
    folder, name = os.path.split(path)
    try:
        close = get_close_matches(name, os.listdir(folder or "."), n=1, cutoff=0.8)
    except (OSError, ValueError):
        close = []
    if close:
        return f"; did you mean {os.path.join(folder, close[0])}?"
    return ", and not JSON or a driver command (quote a command as one argument)"
