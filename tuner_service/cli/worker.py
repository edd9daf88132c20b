"""`tuner worker`."""

from typing import Annotated

import typer

from .connection import DeviceUri, Flags, attach, open_database


def command(
    device: DeviceUri = None,
    flags: Flags = None,
    supervised: Annotated[bool, typer.Option("--supervised", hidden=True)] = False,
) -> None:
    """Run the jobs of one device's target, from the database at TUNER_DATABASE_URL."""
    from tuner_service.jobs import logs, supervisor

    if supervised:
        supervisor.follow_supervisor()
    logs.log_as_json()
    from tuner_service.jobs.worker import work

    attached = attach(device, flags)
    work(open_database(), attached, supervisor.report_ready if supervised else lambda: None)
