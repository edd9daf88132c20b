"""`tuner worker`."""

import socket
from typing import Annotated

import typer

from tuner_service.connection import attach, open_database
from tuner_service.listener import Listener

from .target_options import DeviceUri, Flags


def command(
    device: DeviceUri = None,
    flags: Flags = None,
    check: Annotated[
        bool, typer.Option("--check", help="Only exit 0 if this host has a live worker, else 1.")
    ] = False,
    supervised: Annotated[bool, typer.Option("--supervised", hidden=True)] = False,
) -> None:
    """Run the jobs of one device's target, from the database at TUNER_DATABASE_URL."""
    from tuner_service.jobs import logs, supervisor

    if check:
        here = [w for w in open_database().workers() if w.host == socket.gethostname()]
        raise typer.Exit(0 if any(w.alive and not w.local for w in here) else 1)
    if supervised:
        supervisor.follow_supervisor()
    logs.log_as_json()
    from tuner_service.jobs.worker import work

    attached = attach(device, flags, Listener(logs.log))
    work(open_database(), attached, supervisor.report_ready if supervised else lambda: None)
