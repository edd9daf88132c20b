"""A batch's live progress, on standard error: redrawn on a terminal, and as lines elsewhere."""

import time
from collections.abc import Callable

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from tuner_service.importers.reading import printable
from tuner_service.schemas.errors import Unavailable
from tuner_service.schemas.jobs import LIVE, BatchView, JobView

from .connection import Connection
from .tables import batch_line, counted, duration, label, note, outcome

_POLL_S = 0.5
_LINE_EVERY_S = 5
_PATIENCE_S = 120
_MOST_JOBS = 10


Pause = Callable[[float], object]


def watch(connection: Connection, batch_id: str, pause: Pause = time.sleep) -> None:
    """Until the batch has ended, or `pause` answers true. It outwaits a restart of the service."""
    _follow(lambda: connection.batch(batch_id, only="running"), pause)


def watch_job(connection: Connection, job_id: str) -> None:
    _follow(lambda: connection.job(job_id), time.sleep)


def _follow(fetch: Callable[[], BatchView | JobView], pause: Pause) -> None:
    console, clock = Console(stderr=True), _Clock()
    answered = printed = time.monotonic()
    shown = ""
    with Live(console=console, auto_refresh=False, transient=True) as live:
        while True:
            try:
                if (view := fetch()).state not in LIVE:
                    return
                answered = time.monotonic()
                lines, bar = _picture(view, clock)
            except Unavailable as error:
                if time.monotonic() - answered > _PATIENCE_S:
                    raise
                lines, bar = [f"waiting: {error}"], ProgressBar(total=None, width=40)
            if console.is_terminal:
                live.update(Group(*(Text(printable(line)) for line in lines), bar), refresh=True)
            elif lines[0] != shown or (lines[1:] and time.monotonic() - printed > _LINE_EVERY_S):
                for line in lines:
                    note(line)
                shown, printed = lines[0], time.monotonic()
            if pause(_POLL_S):
                return


class _Clock:
    """A job's time is stored with each trial; in between, it is counted here."""

    def __init__(self) -> None:
        self._seen: dict[str, tuple[int, float]] = {}

    def left_s(self, job: JobView) -> float:
        trials, now = job.progress.trials, time.monotonic()
        if not trials or self._seen.get(job.id, (0,))[0] != trials:
            self._seen[job.id] = trials, now
        return max(0, job.progress.budget_s - job.progress.spent_s - now + self._seen[job.id][1])


def _picture(view: BatchView | JobView, clock: _Clock) -> tuple[list[str], ProgressBar]:
    if isinstance(view, BatchView):
        head, total, queued = batch_line(view), view.progress.total, view.progress.queued
        running = view.jobs
    else:
        head, total, queued = outcome(view), 1, int(view.state == "queued")
        running = [] if queued else [view]
    ahead = queued + sum(clock.left_s(job) / job.progress.budget_s for job in running)
    lines = [_line(job, clock) for job in running[:_MOST_JOBS]]
    return [head, *lines], ProgressBar(total, total - ahead, width=40)


def _line(job: JobView, clock: _Clock) -> str:
    now = job.progress
    gain = f" ({now.default_us / now.best_us:.1f}x)" if now.default_us and now.best_us else ""
    best = f", best {duration(now.best_us)}{gain}" if now.best_us else ""
    left = f", {clock.left_s(job):.0f} s left" if job.kind == "tune" else ""
    return f"  {label(job)}: {counted(now.trials, 'trial')}{best}{left}"
