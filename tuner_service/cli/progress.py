"""A batch's live progress, on standard error: redrawn on a terminal, and as lines elsewhere."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from tuner_service.schemas.jobs import LIVE, BatchView, JobView
from tuner_service.text import printable

from .tables import batch_line, counted, duration, label, note, outcome

STOPPED = "Stopped. The trials are stored, and the same command goes on from them."
_LINE_EVERY_S = 5
_MOST_JOBS = 10


@contextmanager
def display() -> Iterator[Callable[[BatchView | JobView], None]]:
    """Meanwhile, SIGTERM stops the work as Ctrl-C does."""
    console, clock = Console(stderr=True), _Clock()
    shown, printed = "", 0.0

    def show(view: BatchView | JobView) -> None:
        nonlocal shown, printed
        if view.state not in LIVE:
            return
        lines, bar = _render(view, clock)
        if console.is_terminal:
            live.update(Group(*(Text(printable(line)) for line in lines), bar), refresh=True)
        elif lines[0] != shown or (lines[1:] and time.monotonic() - printed > _LINE_EVERY_S):
            for line in lines:
                note(line)
            shown, printed = lines[0], time.monotonic()

    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with Live(console=console, auto_refresh=False, transient=True) as live:
            yield show
    finally:
        signal.signal(signal.SIGTERM, before)


class _Clock:
    """A job's time is stored with each trial; in between, it is counted here."""

    def __init__(self) -> None:
        self._seen: dict[str, tuple[int, float]] = {}
        self._began: dict[str, float] = {}

    def running_s(self, batch: BatchView) -> float:
        return time.monotonic() - self._began.setdefault(batch.id, time.monotonic())

    def left_s(self, job: JobView) -> float:
        trials, now = job.progress.trials, time.monotonic()
        if not trials or self._seen.get(job.id, (0,))[0] != trials:
            self._seen[job.id] = trials, now
        return max(0, job.progress.budget_s - job.progress.spent_s - now + self._seen[job.id][1])


def _render(view: BatchView | JobView, clock: _Clock) -> tuple[list[str], ProgressBar]:
    if isinstance(view, BatchView) and view.total_budget_s and view.jobs:
        total_s, running_s = view.total_budget_s, clock.running_s(view)
        trials = counted(sum(job.progress.trials for job in view.jobs), "trial")
        timed = sum(job.progress.trials > 1 for job in view.jobs)
        line = (
            f"  {trials} on {counted(timed, 'problem')}, {max(total_s - running_s, 0):.0f} s left"
        )
        return [batch_line(view), line], ProgressBar(total_s, running_s, width=40)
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
