"""`tuner import`."""

import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from tuner_service.errors import InputError

from .connection import open_database
from .sources import AsJson
from .tables import print_json

_PLURALS = {kind: f"{kind}s" for kind in ("target", "problem", "job", "trial", "winner")} | {
    "batch": "batches"
}


def command(
    file: Annotated[str, typer.Argument(help="An export or a bundle's results; - for input.")],
    as_json: AsJson = False,
) -> None:
    """Add an export or a results file to the database: all of it, or nothing."""
    if file != "-" and Path(file).is_file():
        added = _import(Path(file), file)
    elif file != "-" and (Path(file).is_dir() or not Path(file).exists()):
        raise InputError(f"{file}: no such file")
    else:
        # A slow pipe would hold the database's lock.
        with tempfile.NamedTemporaryFile() as copy:
            with sys.stdin.buffer if file == "-" else open(file, "rb") as stream:
                shutil.copyfileobj(stream, copy)
            copy.flush()
            added = _import(Path(copy.name), "<stdin>" if file == "-" else file)
    if as_json:
        print_json({kind: added[kind] for kind in _PLURALS})
    else:
        counts = ", ".join(f"{_PLURALS[kind]}: {added[kind]}" for kind in _PLURALS if added[kind])
        print(f"Added {counts}" if counts else "Nothing new.")


def _import(path: Path, origin: str) -> Counter[str]:
    from tuner_service.jobs.importing import import_file

    return import_file(open_database().database, path, origin)
