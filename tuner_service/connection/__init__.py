"""One interface to jobs and winners: the service at TUNER_SERVER, or else the database."""

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol

from tuner_service.errors import InputError
from tuner_service.listener import Listener
from tuner_service.records import Target
from tuner_service.schemas.base import Page
from tuner_service.schemas.fleet import TargetView, WorkerView
from tuner_service.schemas.jobs import BatchSummary, BatchView, JobView, State
from tuner_service.schemas.requests import (
    BatchRequest,
    LookupRequest,
    ModelResultRequest,
    RevalidationRequest,
    SpecRequest,
)
from tuner_service.schemas.winners import Lookup, SpecView, WinnerView
from tuner_service.settings import load_settings

if TYPE_CHECKING:
    from tuner_service.backends.devices import Device

    from .local import Local


class Site(Protocol):
    """Where batches run: on a device of this machine, or on the service's workers."""

    @property
    def target(self) -> Target: ...

    def run(self, request: BatchRequest | RevalidationRequest) -> tuple[BatchView, bool]:
        """The ended batch, and whether Ctrl-C ended it."""


class Connection(Protocol):
    def site(
        self, target: str | None, uri: str | None, flags: Sequence[str], listener: Listener
    ) -> Site: ...
    def submit(self, request: BatchRequest, idempotency_key: str | None = None) -> BatchView: ...
    def retry(self, batch_id: str, *, cancelled: bool = False) -> BatchView: ...
    def cancel_batch(self, batch_id: str) -> BatchView: ...
    def cancel_job(self, job_id: str) -> JobView: ...
    def store_model_result(self, request: ModelResultRequest) -> BatchSummary: ...
    def lookup(self, request: LookupRequest) -> Lookup: ...
    def spec(self, request: SpecRequest) -> SpecView: ...
    def winner(self, winner_id: str) -> WinnerView: ...
    def batch(self, batch_id: str, *, only: State | None = None) -> BatchView: ...
    def batches(self, limit: int = 100, cursor: str | None = None) -> Page[BatchSummary]: ...
    def job(self, job_id: str) -> JobView: ...
    def targets(self) -> list[TargetView]: ...
    def target(self, name: str) -> TargetView: ...
    def workers(self) -> list[WorkerView]: ...
    def close(self) -> None: ...


def connect(*, reading: bool = False) -> Connection:
    """One that is only for `reading` also works on a database that cannot be written."""
    return connector()(reading)


def connector() -> Callable[[bool], Connection]:
    """Imports only the kind that is needed: each takes a good part of a second."""
    if load_settings().server:
        from .remote import Remote

        return lambda reading: Remote()
    from .local import Local

    return lambda reading: Local(load_settings(), reading=reading)


def open_database(*, reading: bool = False) -> "Local":
    from .local import Local

    settings = load_settings()
    here = re.match(
        r"(\w+://)?(localhost|127\.0\.0\.1|\[::1\])(:|/|$)", settings.server or "localhost"
    )
    if not here and not settings.database_url:
        raise InputError(
            "this command works on the database, not through TUNER_SERVER: "
            "set TUNER_DATABASE_URL, or unset TUNER_SERVER"
        )
    return Local(settings, reading=reading)


def attach(uri: str | None, flags: Sequence[str] | None, listener: Listener) -> "Device":
    from tuner_service.backends import devices

    return devices.attach(uri, flags or (), listener.warn)


def target_name(
    target: str | None, uri: str | None, flags: Sequence[str] | None, listener: Listener
) -> str | None:
    """`--device` and `--flag` name the target of that device on this machine."""
    if target and (uri or flags):
        raise InputError("give either --target, or --device and --flag")
    return attach(uri, flags, listener).target.id if uri or flags else target


def only_target(connection: Connection) -> Target:
    """The one that a request without a target means."""
    return connection.target(connection.lookup(LookupRequest(problems=[])).target).to_record()
