"""Reading an export or a bundle's results into the database."""

import gzip
import hashlib
import json
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import IO, TYPE_CHECKING

from pydantic import ValidationError

from tuner_service.compiler.flags import check_flags
from tuner_service.errors import InputError
from tuner_service.records import DEFAULT, Target
from tuner_service.schemas.requests import first_error
from tuner_service.store import likeness, lines, loading
from tuner_service.store.database import Database
from tuner_service.store.sql import now

if TYPE_CHECKING:
    from tuner_service.tuning.results import Run

MAX_LINE = 64 * 2**20
_TARGET_FLAG = re.compile(
    r"--iree-(hal-target-device|hal-local-target-device-backends"
    r"|(rocm|cuda|vulkan)-target|llvmcpu-target-triple)=[\w.-]{1,100}",
    re.ASCII,
)
Placed = tuple[str, lines.Line]


def import_file(database: Database, path: Path, origin: str) -> Counter[str]:
    with _open(path) as stream:
        if _is_export(stream, origin):
            with database.write() as db:
                return loading.load(db, _checked(_export_lines(stream, origin)))
    from tuner_service.tuning.results import read_results

    if (runs := read_results(path)) is None:
        raise InputError(f"{origin}: is neither from `tuner export` nor a bundle's results")
    with path.open("rb") as data:
        batch_id = hashlib.file_digest(data, "sha256").hexdigest()[:32]
    with database.write() as db:
        try:
            found = list(_result_lines(runs, batch_id, Path(origin).name, now(db)))
        except ValidationError as error:
            raise InputError(f"{origin}: is damaged: {first_error(error)}") from None
        return loading.load(db, _checked((origin, line) for line in found))


def _open(path: Path) -> IO[str]:
    with path.open("rb") as data:
        start = data.read(2)
    if start == b"\x1f\x8b":
        return gzip.open(path, "rt", encoding="utf-8-sig")
    return path.open(encoding="utf-16" if start in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")


def _is_export(stream: IO[str], origin: str) -> bool:
    try:
        header = json.loads(stream.readline(1000))
    except (ValueError, OSError, EOFError, zlib.error, RecursionError):
        return False
    if not isinstance(header, dict) or header.get("format") != lines.HEADER["format"]:
        return False
    if header.get("version") != lines.HEADER["version"]:
        raise InputError(
            f"{origin}: is an export of version {header.get('version')!r}, and this release "
            f"reads version {lines.HEADER['version']}"
        )
    return True


def _export_lines(stream: IO[str], origin: str) -> Iterator[Placed]:
    number, last = 1, None
    try:
        while text := stream.readline(MAX_LINE):
            number += 1
            if text.strip():
                last = lines.READER.validate_json(text)
                yield f"{origin}:{number}", last
    except ValidationError as error:
        raise InputError(f"{origin}:{number}: {first_error(error)}") from None
    except (UnicodeError, gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{origin}: is damaged after line {number}: {error}") from None
    if not isinstance(last, lines.EndLine):
        raise InputError(f"{origin}:{number}: the export is cut short: its last line is missing")


def _checked(found: Iterable[Placed]) -> Iterator[Placed]:
    for place, line in found:
        if isinstance(line, lines.TargetLine):
            _check_target(line.target, place)
        yield place, line


def _check_target(target: Target, place: str) -> None:
    """Its flags end up on the command lines of those who ask for its spec."""
    if not re.fullmatch(r"[\w.+-]{1,250}", target.id, re.ASCII):
        raise InputError(f"{place}: target: {target.id[:100]!r} is not a possible id")
    try:
        check_flags(flag for flag in target.flags if not _TARGET_FLAG.fullmatch(flag))
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def _result_lines(runs: list["Run"], digest: str, name: str, time: float) -> Iterator[lines.Line]:
    """Every id follows from the file's digest, so a second import finds them all there."""
    members: dict[str, list[lines.Member]] = {}
    for index, run in enumerate(runs):
        job_id = likeness.digest(digest, index)
        yield from _run_lines(run, job_id, time)
        members.setdefault(run.target.id, []).append(
            lines.Member(job_id=job_id, name=run.conv.name)
        )
    for target_id, jobs in members.items():
        batch_id = likeness.digest(digest, target_id)
        yield lines.BatchLine(
            id=batch_id, target_id=target_id, name=name, kind="import", created_at=time, jobs=jobs
        )


def _run_lines(run: "Run", job_id: str, time: float) -> Iterator[lines.Line]:
    winner = run.winner and replace(run.winner, id=likeness.digest(job_id, "winner"))
    elapsed = list(accumulate((t.compile_s + t.run_s for t in run.trials), initial=0.0))
    times = [(t.knobs, t.timing.median_us) for t in run.trials if t.timing]
    yield lines.TargetLine(target=run.target)
    yield lines.ProblemLine(key=run.conv.key, problem=run.conv.to_json())
    yield lines.JobLine(
        id=job_id,
        target_id=run.target.id,
        problem_key=run.conv.key,
        kind="import",
        state="succeeded" if winner else "failed",
        trials=len(run.trials),
        spent_s=elapsed[-1],
        default_us=next((us for knobs, us in times if knobs == DEFAULT.knobs), None),
        best_us=min((us for _, us in times), default=None),
        winner_id=winner.id if winner else None,
        error=None if winner else "the run ended without a winner",
        created_at=time,
        finished_at=time,
    )
    for number, trial in enumerate(run.trials, 1):
        stable = replace(trial, id=likeness.digest(job_id, number))
        yield lines.TrialLine(job_id=job_id, number=number, elapsed_s=elapsed[number], trial=stable)
    if winner:
        yield lines.WinnerLine(
            target_id=run.target.id,
            problem_key=run.conv.key,
            job_id=job_id,
            created_at=time,
            winner=winner,
        )
