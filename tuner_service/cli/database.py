"""`tuner export`, `import` and `prune`, which work on the database itself."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from tuner_service.build.outputs import check_output
from tuner_service.connection import open_database
from tuner_service.errors import InputError
from tuner_service.files import replacing

from .options import AsJson
from .tables import note, print_json


def export(
    file: Annotated[Path | None, typer.Argument(help="By default, standard output.")] = None,
    output: Annotated[Path | None, typer.Option("-o", "--output", help="The same as FILE.")] = None,
    trials: Annotated[bool, typer.Option(help="Include the trials.")] = True,
) -> None:
    """Write the database as JSON Lines, for `tuner import`."""
    path = None if str(output or file) == "-" else output or file
    check_output(path)
    service = open_database(reading=True)
    with replacing(path) if path else nullcontext(sys.stdout.buffer) as stream:
        service.export(stream, with_trials=trials)
    if path:
        note(f"Wrote {path}")


_PLURALS = {
    kind: f"{kind}s" for kind in ("target", "problem", "job", "trial", "winner", "choice")
} | {"batch": "batches"}


def import_(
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


def prune(
    older_than: Annotated[
        float, typer.Option(metavar="DAYS", help="Of jobs that ended this long ago, or longer.")
    ],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count them.")] = False,
) -> None:
    """Delete old trials. Winners, jobs and batches stay."""
    count = open_database().prune(older_than, dry_run=dry_run)
    print(f"{'Would delete' if dry_run else 'Deleted'} {count} trials.")
