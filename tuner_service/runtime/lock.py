"""One user of a device at a time, across processes. The system frees a dead holder's lock."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from tuner_service.process import isolation

from .drivers import Found


@contextmanager
def claim(devices: Sequence[Found], while_waiting: Callable[[], None]) -> Iterator[Path]:
    """Yields a scratch folder. One that a killed holder left behind is removed."""
    temporary = Path(tempfile.gettempdir())
    folder = Path(os.environ.get("TUNER_LOCK_DIR") or temporary / "tuner-service-locks")
    with suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o777)  # All of the host's users share the locks.
    names = sorted({_name(device) for device in devices})
    with ExitStack() as stack:
        for name in names:
            lock = FileLock(folder / f"{name}.lock", timeout=0.05, mode=0o666)
            while not lock.is_locked:
                try:
                    stack.enter_context(lock)
                except Timeout:
                    while_waiting()
        prefix = f"tuner-{names[0]}-{folder.stat().st_ino}-"
        for stale in temporary.glob(f"{prefix}*"):
            shutil.rmtree(stale, ignore_errors=True)
        scratch = tempfile.TemporaryDirectory(prefix=prefix, ignore_cleanup_errors=True)
        yield Path(stack.enter_context(scratch))


def call_on(device: Found, function: str, *arguments: object, doing: str) -> Any:
    """In a child, while no other process has the device."""
    with claim([device], lambda: None):
        return isolation.call(function, *arguments, doing=doing, environment=device.environment)


def _name(device: Found) -> str:
    return "cpu" if device.uses_cpu else re.sub(r"\W", "_", device.path or device.uri)
