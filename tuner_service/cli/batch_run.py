"""Running a batch to its end, here or on the service, with live progress."""

import signal
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tuner_service.client import Client
from tuner_service.errors import InputError
from tuner_service.importers import Item
from tuner_service.records import Target, Winner
from tuner_service.schemas.jobs import BatchView, JobView
from tuner_service.schemas.requests import BatchRequest, RevalidationRequest

from .connection import Connection, attach, exact_winners, revalidate, submit, target_name
from .progress import watch
from .search_options import Work, batch_request
from .tables import note

if TYPE_CHECKING:
    from tuner_service.backends.devices import Device
    from tuner_service.jobs.service import Service


@dataclass(frozen=True)
class Result:
    item: Item
    job: JobView
    winner: Winner | None
    """With its entries. None if the job failed or was cancelled."""


@dataclass(frozen=True)
class Tuned:
    target: Target
    results: list[Result]
    """In the order of the work."""
    interrupted: bool

    @property
    def exit_status(self) -> int:
        return 130 if self.interrupted else int(any(not r.winner for r in self.results))


def place(
    connection: Connection, target: str | None, uri: str | None, flags: list[str] | None
) -> "Device | str | None":
    """Where to tune: a device of this machine, or with TUNER_SERVER the name of a target."""
    if isinstance(connection, Client):
        return target_name(target, uri, flags)
    if target:
        raise InputError("--target needs TUNER_SERVER; use --device for this machine")
    device = attach(uri, flags)
    note(f"Device {device.uri}: {device.target.model or device.target.arch} ({device.target.id})")
    return device


def target_of(connection: Connection, where: "Device | str | None") -> Target:
    if isinstance(where, str):
        return connection.target(where).to_record()
    if where:
        return where.target
    known = connection.targets()
    if len(known) != 1:
        ids = ", ".join(target.id for target in known) or "none yet"
        raise InputError(f"give --target: the service's targets are {ids}")
    return known[0].to_record()


def tune_all(
    connection: Connection,
    where: "Device | str | None",
    work: Work,
    *,
    retune: bool | None = None,
    name: str | None = None,
    priority: int = 0,
) -> Tuned:
    """`where` is from `place`. `retune`: always, never, or (None) given a larger budget."""
    request = batch_request(work, retune=retune, name=name, priority=priority)
    batch, interrupted = run_batch(connection, where, request)
    target = connection.target(batch.target).to_record()
    jobs = {job.key: job for job in batch.jobs}
    current = exact_winners(connection, target, [item.conv for item, _ in work])

    def winner_of(job: JobView) -> Winner | None:
        if not job.result:
            return None
        if (winner := current.get(job.key)) and winner.id == job.result.id:
            return winner
        return connection.winner(job.result.id).to_record()

    results = [Result(item, job := jobs[item.conv.key], winner_of(job)) for item, _ in work]
    return Tuned(target, results, interrupted)


def run_batch(
    connection: Connection,
    where: "Device | str | None",
    request: BatchRequest | RevalidationRequest,
) -> tuple[BatchView, bool]:
    """The ended batch, and whether Ctrl-C ended it."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if where is None or isinstance(where, str):
            batch_id, interrupted = _on_queue(
                connection, request.model_copy(update={"target": where})
            )
        else:
            assert not isinstance(connection, Client)
            batch_id, interrupted = _here(connection, where, request)
    finally:
        signal.signal(signal.SIGTERM, before)
    if interrupted:
        note("Stopped. The trials are stored, and the same command goes on from them.")
    return connection.batch(batch_id), interrupted


def _on_queue(to: Connection, request: BatchRequest | RevalidationRequest) -> tuple[str, bool]:
    batch = submit(to, request) if isinstance(request, BatchRequest) else revalidate(to, request)
    try:
        note(f"Batch {batch.id} on {batch.target}")
        watch(to, batch.id)
    except KeyboardInterrupt:
        to.cancel_batch(batch.id)
        return batch.id, True
    return batch.id, False


def _here(
    service: "Service", device: "Device", request: BatchRequest | RevalidationRequest
) -> tuple[str, bool]:
    from tuner_service.jobs.local import local_run

    interrupted = False
    with local_run(service, device, request) as run, ThreadPoolExecutor(1) as pool:
        running = pool.submit(run.run)
        try:
            watch(service, run.batch_id, pause=lambda seconds: wait([running], seconds).done)
        except KeyboardInterrupt:
            interrupted = True
        finally:
            run.stopping.set()
        running.result()
    return run.batch_id, interrupted
