"""The database itself, with batches that run in this process."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tuner_service.backends.devices import Device, attach
from tuner_service.errors import InputError
from tuner_service.jobs.service import Service
from tuner_service.listener import Listener
from tuner_service.records import Target
from tuner_service.schemas.errors import Unavailable
from tuner_service.schemas.jobs import BatchView
from tuner_service.schemas.requests import BatchRequest, RevalidationRequest
from tuner_service.settings import Settings
from tuner_service.store.engines import sqlite_file

from .interface import follow


class Local(Service):
    def __init__(self, settings: Settings, *, reading: bool) -> None:
        try:
            super().__init__(settings)
        except (Unavailable, OSError) as error:
            if not (file := _read_only_file(settings)):
                raise Unavailable(str(error)) from error
            if not reading or not os.access(file, os.R_OK):
                cause = "cannot be read" if reading else "is in a place that cannot be written"
                raise Unavailable(f"the database {file} {cause}") from error
            # Even to read, SQLite writes beside the file, and an older schema must be migrated.
            self._copy = tempfile.TemporaryDirectory(prefix="tuner-database-")
            for suffix in "", "-wal":
                if os.path.exists(f"{file}{suffix}"):
                    shutil.copyfile(f"{file}{suffix}", f"{self._copy.name}/tuner.db{suffix}")
            super().__init__(Settings(data_dir=Path(self._copy.name), database_url=None))

    def site(
        self, target: str | None, uri: str | None, flags: Sequence[str], listener: Listener
    ) -> "LocalSite":
        if target:
            raise InputError("--target needs TUNER_SERVER; use --device for this machine")
        device = attach(uri, flags, listener.warn)
        found = device.target
        listener.note(f"Device {device.uri}: {found.model or found.arch} ({found.id})")
        return LocalSite(self, device, listener)

    def close(self) -> None:
        self.database.close()
        if hasattr(self, "_copy"):
            self._copy.cleanup()


@dataclass(frozen=True)
class LocalSite:
    service: Local
    device: Device
    listener: Listener
    has_fleet = False

    @property
    def target(self) -> Target:
        return self.device.target

    def run(self, request: BatchRequest | RevalidationRequest) -> tuple[BatchView, bool]:
        from tuner_service.jobs.local import local_run

        interrupted, listener = False, self.listener
        with local_run(self.service, self.device, request) as run, ThreadPoolExecutor(1) as pool:
            running = pool.submit(run.run)
            fetch = partial(self.service.batch, run.batch_id, only="running")
            try:
                follow(fetch, listener.show, listener.note, lambda s: wait([running], s).done)
            except KeyboardInterrupt:
                interrupted = True
            finally:
                run.stopping.set()
            running.result()
        return self.service.batch(run.batch_id), interrupted


def _read_only_file(settings: Settings) -> Path | None:
    file = sqlite_file(settings)
    return None if not file or os.access(file.parent, os.W_OK) else file
