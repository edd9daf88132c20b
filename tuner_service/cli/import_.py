"""`tuner import`."""

from pathlib import Path
from typing import Annotated

import typer

from tuner_service.connection import open_database
from tuner_service.errors import InputError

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
    from tuner_service.jobs.importing import import_stream

    if file != "-" and (Path(file).is_dir() or not Path(file).exists()):
        raise InputError(f"{file}: no such file")
    with open(0 if file == "-" else file, "rb") as stream:
        added = import_stream(open_database().database, stream, "<stdin>" if file == "-" else file)
    if as_json:
        print_json({kind: added[kind] for kind in _PLURALS})
    else:
        counts = ", ".join(f"{_PLURALS[kind]}: {added[kind]}" for kind in _PLURALS if added[kind])
        print(f"Added {counts}" if counts else "Nothing new.")
