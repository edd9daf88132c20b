"""The events of a batch or a job. All who watch one share a poll and each event's rendering."""

import math
import time
from collections.abc import Callable, Sequence

import anyio
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel

from tuner_service.schemas.jobs import LIVE, BatchView, JobView, TrialView

POLL_S = 0.5
Poll = Callable[[int], tuple[BatchView | JobView, Sequence[TrialView]]]
"""Gives the state, and the trials after a number."""


class Feed:
    def __init__(self, poll: Poll) -> None:
        self.trials: list[tuple[int, bytes]] = []
        self.progress = self.end = b""
        self._poll, self._polled_at, self._turn = poll, -math.inf, anyio.Lock()

    async def refresh(self) -> None:
        """The first watcher to find the news old fetches it, and the others wait for that."""
        async with self._turn:
            if time.monotonic() - self._polled_at >= POLL_S:
                trials, self.progress, self.end = await run_in_threadpool(self._render)
                self.trials += trials
                self._polled_at = time.monotonic()

    def _render(self) -> tuple[list[tuple[int, bytes]], bytes, bytes]:
        state, trials = self._poll(self.trials[-1][0] if self.trials else 0)
        new = [(each.number, b"id: %d\n" % each.number + _event("trial", each)) for each in trials]
        return new, _event("progress", state), b"" if state.state in LIVE else _event("end", state)


def _event(name: str, data: BaseModel) -> bytes:
    return f"event: {name}\ndata: {data.model_dump_json()}\n\n".encode()
