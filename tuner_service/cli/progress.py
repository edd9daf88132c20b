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
from .tables import batch_line, duration, label, note

_POLL_S = 0.5
_LINE_EVERY_S = 5
_PATIENCE_S = 120
_MOST_JOBS = 10


def watch(
    connection: Connection, batch_id: str, pause: Callable[[float], object] = time.sleep
) -> None:
    """Until the batch has ended, or `pause` answers true. It outwaits a restart of the service."""
    console, clock = Console(stderr=True), _Clock()
    answered = printed = time.monotonic()
    shown = ""
    with Live(console=console, auto_refresh=False, transient=True) as live:
        while True:
            try:
                batch = connection.batch(batch_id, only="running")
                if batch.state not in LIVE:
                    return
                answered = time.monotonic()
                lines, bar = _lines(batch, clock), _bar(batch, clock)
            except Unavailable as error:
                if time.monotonic() - answered > _PATIENCE_S:
                    raise
                lines, bar = [f"waiting: {error}"], ProgressBar(total=None, width=40)
            if console.is_terminal:
                texts = (Text(printable(line)) for line in lines)
                live.update(Group(*texts, bar), refresh=True)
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


def _lines(batch: BatchView, clock: _Clock) -> list[str]:
    lines = [batch_line(batch)]
    for job in batch.jobs[:_MOST_JOBS]:
        now = job.progress
        gain = f" ({now.default_us / now.best_us:.1f}x)" if now.default_us and now.best_us else ""
        best = f", best {duration(now.best_us)}{gain}" if now.best_us else ""
        lines.append(f"  {label(job)}: {now.trials} trials{best}, {clock.left_s(job):.0f} s left")
    return lines


def _bar(batch: BatchView, clock: _Clock) -> ProgressBar:
    counts = batch.progress
    ahead = counts.queued + sum(clock.left_s(job) / job.progress.budget_s for job in batch.jobs)
    return ProgressBar(counts.total, counts.total - ahead, width=40)
