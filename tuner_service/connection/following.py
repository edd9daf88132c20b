"""Following a batch or a job to its end."""

import time
from collections.abc import Callable
from typing import TypeVar

from tuner_service.schemas.errors import Unavailable
from tuner_service.schemas.jobs import LIVE, BatchView, JobView

View = TypeVar("View", BatchView, JobView)

_POLL_S = 0.5
_PATIENCE_S = 120


def follow(
    fetch: Callable[[], View],
    show: Callable[[View], object],
    note: Callable[[str], object],
    pause: Callable[[float], object] = time.sleep,
) -> None:
    """Until it has ended, or `pause` answers true. It outwaits a restart of the service."""
    down_since = None
    while True:
        try:
            view, down_since = fetch(), None
        except Unavailable as error:
            if down_since is None:
                down_since = time.monotonic()
                note(f"waiting: {error}")
            elif time.monotonic() - down_since > _PATIENCE_S:
                raise
        else:
            show(view)
            if view.state not in LIVE:
                return
        if pause(_POLL_S):
            return
