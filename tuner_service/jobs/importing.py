"""Reading an export or a bundle's results into the database."""

import hashlib
import io
import json
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import IO, TYPE_CHECKING

from pydantic import ValidationError

from tuner_service import text
from tuner_service.backends import backend_of
from tuner_service.compiler.flags import check_flags
from tuner_service.errors import InputError
from tuner_service.records import DEFAULT, Target
from tuner_service.schemas.requests import first_error
from tuner_service.store import likeness, lines, loading
from tuner_service.store.database import Database
from tuner_service.store.sql import now

from .unpacking import unpacked

if TYPE_CHECKING:
    from tuner_service.tuning.results import Run

MAX_RESULTS = 2**30
_TARGET_FLAG = re.compile(
    r"--iree-(hal-target-device|hal-local-target-device-backends"
    r"|(rocm|cuda|vulkan)-target|llvmcpu-target-triple)=[\w.-]{1,100}",
    re.ASCII,
)
Placed = tuple[str, lines.Line]


def import_file(database: Database, path: Path, origin: str) -> Counter[str]:
    with path.open("rb") as file:
        return import_stream(database, file, origin)


def import_stream(database: Database, file: io.BufferedIOBase, origin: str) -> Counter[str]:
    try:
        stream = unpacked(file)
        start = text.decode(stream.peek())
        if not _is_export(start, origin):
            return _import_results(database, stream, start, origin)
        filled = ((number, line) for number, line in text.lines(stream) if line.strip())
        numbered = filled if file.seekable() else _spooled(filled)
        next(numbered)  # The header.
        with database.write() as db:
            return loading.load(db, _checked(_export_lines(numbered, origin)))
    except text.UnreadableError as error:
        place = origin if error.line is None else f"{origin}:{error.line}"
        raise InputError(f"{place}: {error}") from None


def _import_results(database: Database, stream: IO[bytes], start: str, origin: str) -> Counter[str]:
    from tuner_service.tuning.results import is_results, read_results

    if not is_results(start):
        raise InputError(f"{origin}: is neither from `tuner export` nor a bundle's results")
    if len(data := stream.read(MAX_RESULTS + 1)) > MAX_RESULTS:
        raise InputError(f"{origin}: is over the limit of 1 GiB for a results file")
    runs = read_results(text.decode(data), origin)
    digest = hashlib.sha256(data).hexdigest()[:32]
    with database.write() as db:
        try:
            found = list(_result_lines(runs, digest, Path(origin).name, now(db)))
        except ValidationError as error:
            raise InputError(f"{origin}: is damaged: {first_error(error)}") from None
        return loading.load(db, _checked((origin, line) for line in found))


def _is_export(start: str, origin: str) -> bool:
    try:
        header = json.loads(start.lstrip().splitlines()[0])
    except (ValueError, IndexError, RecursionError):
        return False
    if not isinstance(header, dict) or header.get("format") != lines.HEADER["format"]:
        return False
    if header.get("version") != lines.HEADER["version"]:
        raise InputError(
            f"{origin}: is an export of version {header.get('version')!r}, and this release "
            f"reads version {lines.HEADER['version']}"
        )
    return True


def _spooled(numbered: text.Lines) -> text.Lines:
    """All are read before the first is given, since a slow pipe would hold the database's lock."""
    with tempfile.TemporaryFile("w+", encoding="utf-8", newline="\n") as copy:
        copy.writelines(f"{number} {line}\n" for number, line in numbered)
        copy.seek(0)
        for number, _, line in (entry[:-1].partition(" ") for entry in copy):
            yield int(number), line


def _export_lines(numbered: text.Lines, origin: str) -> Iterator[Placed]:
    number, last = 1, None
    for number, line in numbered:
        if isinstance(last, lines.EndLine):
            raise InputError(f"{origin}:{number}: the export goes on after its last line")
        try:
            last = lines.READER.validate_json(line)
        except ValidationError as error:
            raise InputError(f"{origin}:{number}: {first_error(error)}") from None
        yield f"{origin}:{number}", last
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
    backend, baseline = backend_of(target), set[str]()
    try:
        if target.arch in backend.architectures:
            baseline.update(backend.target(target.arch, "", 1, ()).flags)
        check_flags(f for f in target.flags if f not in baseline and not _TARGET_FLAG.fullmatch(f))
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
    measured = (t for t in run.trials if t.status == "measured")
    times = [(t.knobs, t.timing.median_us) for t in measured if t.timing]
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
        generator=max((trial.generator for trial in run.trials), default=0),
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
