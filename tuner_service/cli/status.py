"""`tuner status`."""

from typing import Annotated

import typer

from tuner_service.schemas.errors import NotFound
from tuner_service.schemas.jobs import BatchView, JobView

from . import progress
from .connection import Connection, connect
from .sources import AsJson
from .tables import batch_line, print_jobs, print_json, print_table

_RECENT = 20


def command(
    name: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="A batch or a job. By default, everything.")
    ] = None,
    watch: Annotated[
        bool, typer.Option("--watch", help="Follow it to its end; exit 1 unless it succeeds.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show a batch, a job, or the targets, workers and recent batches."""
    connection = connect()
    if name is None:
        for batch in connection.batches(_RECENT).items[::-1] if watch else ():
            progress.watch(connection, batch.id)
        _overview(connection, as_json)
        return
    found = find(connection, name)
    if watch:
        (progress.watch if isinstance(found, BatchView) else progress.watch_job)(connection, name)
        found = find(connection, name)
    show(found, as_json)
    raise typer.Exit(int(watch and found.state != "succeeded"))


def find(connection: Connection, name: str) -> BatchView | JobView:
    for fetch in connection.batch, connection.job:
        try:
            return fetch(name)
        except NotFound:
            pass
    raise NotFound(f"no batch or job has the id {name[:80]!r}")


def show(found: BatchView | JobView, as_json: bool) -> None:
    if as_json:
        print_json(found)
    elif isinstance(found, BatchView):
        print_jobs(found.jobs, ids=True)
        print(f"\nBatch {found.id} {batch_line(found)}")
    else:
        print_jobs([found], ids=True)


def _overview(connection: Connection, as_json: bool) -> None:
    targets, workers = connection.targets(), connection.workers()
    batches = connection.batches(_RECENT).items
    if as_json:
        print_json({"targets": targets, "workers": workers, "batches": batches})
        return
    if not targets:
        print("Nothing yet: `tuner tune`, `tuner serve` or `tuner worker` registers a target.")
        return
    print_table(
        ["target", "workers>", "queued>", "running>"],
        ([t.id + " (stale)" * t.stale, t.workers, t.queued, t.running] for t in targets),
    )
    if workers:
        print()
        print_table(
            ["host", "pid>", "device", "doing"],
            ([w.host, w.pid, w.device, w.job or "idle" if w.alive else "gone"] for w in workers),
        )
    if batches:
        print()
        print_table(
            ["batch", "name", "submitted", "state"],
            (
                [b.id, b.name or "", f"{b.created_at.astimezone():%Y-%m-%d %H:%M}", batch_line(b)]
                for b in batches
            ),
        )
