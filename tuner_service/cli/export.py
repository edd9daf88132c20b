"""`tuner export`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from tuner_service.files import check_writable

from .connection import open_database
from .tables import note


def command(
    file: Annotated[Path | None, typer.Argument(help="By default, standard output.")] = None,
    output: Annotated[Path | None, typer.Option("-o", "--output", help="The same as FILE.")] = None,
    trials: Annotated[bool, typer.Option(help="Include the trials.")] = True,
) -> None:
    """Write the database as JSON Lines, for `tuner import`."""
    from tuner_service.store.export import lines

    path = None if str(output or file) == "-" else output or file
    check_writable(path)
    with open_database().database.snapshot() as db:
        if path is None:
            sys.stdout.writelines(lines(db, trials=trials))
            return
        # An export that fails must not replace the one before it.
        path.parent.mkdir(parents=True, exist_ok=True)
        direct = path.exists() and not path.is_file()
        partial = path if direct else path.resolve().with_name(f".{path.name}.partial")
        try:
            with partial.open("w", encoding="utf-8") as stream:
                stream.writelines(lines(db, trials=trials))
            if not direct:
                partial.replace(path.resolve())
        finally:
            if not direct:
                partial.unlink(missing_ok=True)
    note(f"Wrote {path}")
