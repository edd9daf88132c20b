"""What the local and the remote connection share."""

import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from tuner_service.backends.devices import attach
from tuner_service.errors import InputError
from tuner_service.listener import Listener
from tuner_service.schemas.errors import Unavailable
from tuner_service.schemas.jobs import LIVE, BatchView, JobView

View = TypeVar("View", BatchView, JobView)
_POLL_S = 0.5
_MAX_OUTAGE_S = 120


def target_name(
    target: str | None, uri: str | None, flags: Sequence[str] | None, listener: Listener
) -> str | None:
    """`--device` and `--flag` name the target of that device on this machine."""
    if target and (uri or flags):
        raise InputError("give either --target, or --device and --flag")
    return attach(uri, flags or (), listener.warn).target.id if uri or flags else target


def follow(
    fetch: Callable[[], View],
    show: Callable[[View], object],
    note: Callable[[str], object],
    pause: Callable[[float], object] = time.sleep,
) -> None:
    """Polls until it has ended, or `pause` returns true. Survives a restart of the service."""
    down_since = None
    while True:
        try:
            view, down_since = fetch(), None
        except Unavailable as error:
            if down_since is None:
                down_since = time.monotonic()
                note(f"waiting: {error}")
            elif time.monotonic() - down_since > _MAX_OUTAGE_S:
                raise
        else:
            show(view)
            if view.state not in LIVE:
                return
        if pause(_POLL_S):
            return
