"""Batches and jobs for a terminal."""

import json
import shutil
import sys
from collections.abc import Callable, Iterable, Sequence

from pydantic import BaseModel
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from tuner_service.schemas.jobs import BatchSummary, JobView
from tuner_service.text import printable

from .verdicts import Remark, footnotes, remarks, tagged

_COUNTED = "total", "succeeded"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def print_json(value: BaseModel | Sequence[object] | dict[str, object]) -> None:
    print(json.dumps(value, indent=2, default=lambda model: model.model_dump(mode="json")))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A header that ends in > is aligned to the right. Cells are never read as markup."""
    columns = [
        Column(name.rstrip(">"), justify="right" if name.endswith(">") else "left", overflow="fold")
        for name in headers
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else 1000
    Console(width=width).print(table)


def duration(us: float | None) -> str:
    if us is None:
        return "-"
    value, unit = (us, "us") if us < 1e3 else (us / 1e3, "ms") if us < 1e6 else (us / 1e6, "s")
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}"


def label(job: JobView) -> str:
    return f"{job.name}: {job.notation}" if job.name else job.notation


def outcome(job: JobView) -> str:
    if not job.result:
        return "waiting for a worker" if job.waiting_for_worker else job.state.replace("_", " ")
    status = job.verdict or job.result.status.replace("_", " ")
    return tagged(f"{status} (stored)" if job.cached else status, _remarks(job))


def batch_line(batch: BatchSummary) -> str:
    others = (f", {n} {state}" for state, n in batch.progress if n and state not in _COUNTED)
    done = f"{batch.progress.succeeded} of {counted(batch.progress.total, 'job')} done"
    waiting = f"; no live worker has the target {batch.target}" if batch.waiting_for_worker else ""
    return f"{batch.state}: {done}{''.join(others)}".replace("_", " ") + waiting


def print_jobs(jobs: Sequence[JobView], *, ids: bool = False) -> None:
    def row(job: JobView) -> list[object]:
        won = job.result
        times = (won.baseline_us, won.best_us) if won else (None, None)
        speedup = f"{won.speedup:.2f}x" if won else "-"
        cells = [label(job), job.count, *map(duration, times), speedup, job.progress.trials]
        return [*[job.id] * ids, *cells, outcome(job)]

    faulty = any(job.result and job.result.default_status != "ok" for job in jobs)
    baseline = "baseline>" if faulty else "default>"
    headers = ["problem", "count>", baseline, "best>", "speedup>", "trials>", "result"]
    print_table(["job"] * ids + headers, map(row, jobs))
    report_notes(jobs, print)


def _remarks(job: JobView) -> list[Remark]:
    found = remarks(job.result)
    kept = "this job's race was unsettled, so the settled winner and its figures stay"
    return found + [Remark("earlier figures", kept)] * bool(job.unsettled)


def report_notes(jobs: Sequence[JobView], say: Callable[[str], object] = note) -> None:
    """The jobs' footnotes and errors."""
    for line in footnotes(remark for job in jobs for remark in _remarks(job)):
        say(printable(line))
    for job in jobs:
        for number, line in enumerate((job.error or "").splitlines()):
            note(f"  {line}" if number else f"error: {label(job)}: {line}")
