"""`tuner problems` and `emit`."""

import json
import sys
from typing import Annotated, Any

import typer

from tuner_service.importers import Item, miopen_command
from tuner_service.text import printable

from .options import AsJson
from .sources import Dims, SkipInvalid, Sources, read_one, read_sources

Miopen = Annotated[bool, typer.Option("--miopen", help="Print MIOpenDriver commands.")]


def problems(
    sources: Sources,
    as_json: AsJson = False,
    miopen: Miopen = False,
    dims: Dims = None,
    skip_invalid: SkipInvalid = False,
) -> None:
    """Read and check problems, and merge equal ones."""
    items, _ = read_sources(sources, dims, skip_invalid)
    if as_json:
        entries = ",\n".join(json.dumps(_entry(item, miopen)) for item in items)
        print(f"[\n{entries}\n]")
    elif miopen:
        _print_commands(items)
    else:
        _print_table(items)


def _entry(item: Item, miopen: bool) -> dict[str, Any]:
    entry = {"key": item.conv.key, "count": item.count, "problem": item.conv.to_json()}
    if item.split_k:
        entry["split_k"] = item.split_k
    return entry | {"miopen": miopen_command(item.conv)} if miopen else entry


def _print_commands(items: list[Item]) -> None:
    for item in items:
        if text := miopen_command(item.conv):
            print(text)
        else:
            cause = f"no MIOpenDriver command expresses {item.conv.notation}"
            print(f"warning: {cause}", file=sys.stderr)


def _print_table(items: list[Item]) -> None:
    rows = [("key", "count", "problem", "name" if any(i.conv.name for i in items) else "")]
    for item in items:
        notation = item.conv.notation + (f" split_k={item.split_k}" if item.split_k else "")
        rows.append((item.conv.key, str(item.count), notation, printable(item.conv.name or "")))
    widths = [max(len(row[column]) for row in rows) for column in range(3)]
    for key, count, notation, name in rows:
        print(f"{key:{widths[0]}}  {count:>{widths[1]}}  {notation:{widths[2]}}  {name}".rstrip())


def emit(
    source: Annotated[str, typer.Argument(help="A file, - or a literal with one problem")],
    dim: Dims = None,
) -> None:
    """Print a problem's MLIR."""
    from tuner_service.compiler.emit import emit as mlir_of

    print(mlir_of(read_one(source, dim).conv), end="")
