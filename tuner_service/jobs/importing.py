"""Reading an export or a bundle's results into the database."""

import gzip
import hashlib
import io
import json
import re
import tempfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import IO, Any

from pydantic import ValidationError

from tuner_service import text
from tuner_service.backends import backend_of
from tuner_service.compiler.flags import check_flags
from tuner_service.errors import InputError
from tuner_service.records import Target
from tuner_service.schemas.requests import first_error
from tuner_service.store import lines, loading
from tuner_service.store.database import Database
from tuner_service.store.sql import now

MAX_RESULTS = 2**30
MAX_RATIO = 200
"""Against gzip bombs. Exports compress some tens of times."""
_ANY_RATIO = 4 * 2**20
_TARGET_FLAG = re.compile(
    r"--iree-(hal-target-device|hal-local-target-device-backends"
    r"|(rocm|cuda|vulkan)-target|llvmcpu-target-triple)=[\w.-]{1,100}",
    re.ASCII,
)
Placed = tuple[str, lines.Line]


def import_stream(database: Database, file: io.BufferedIOBase, origin: str) -> Counter[str]:
    try:
        stream = _unpacked(file)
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
    from .results import is_results, read_results  # It loads NumPy.

    if not is_results(start):
        raise InputError(f"{origin}: is neither from `tuner export` nor a bundle's results")
    if len(data := stream.read(MAX_RESULTS + 1)) > MAX_RESULTS:
        raise InputError(f"{origin}: is over the limit of 1 GiB for a results file")
    digest = hashlib.sha256(data).hexdigest()[:32]
    with database.write() as db:
        found = read_results(text.decode(data), digest, origin, now(db))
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
    """Reads to the end first, since a slow pipe would hold the database's lock."""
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
    """A target's flags end up on the command lines of clients."""
    if not re.fullmatch(r"[\w.+-]{1,250}", target.id, re.ASCII):
        raise InputError(f"{place}: target: {target.id[:100]!r} is not a possible id")
    backend, baseline = backend_of(target), set[str]()
    try:
        if target.arch in backend.architectures:
            baseline.update(backend.target(target.arch, "", 1, ()).flags)
        check_flags(f for f in target.flags if f not in baseline and not _TARGET_FLAG.fullmatch(f))
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


class _Counted(io.RawIOBase):
    def __init__(self, stream: io.BufferedIOBase) -> None:
        self._stream = stream
        self.size = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self._stream.readinto(buffer)
        self.size += size
        return size


class _Unzipped(_Counted):
    def __init__(self, file: io.BufferedIOBase) -> None:
        self._packed = _Counted(file)
        super().__init__(gzip.GzipFile(fileobj=self._packed))

    def readinto(self, buffer: Any) -> int:
        try:
            size = super().readinto(buffer[: 2**20])
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise text.UnreadableError(f"is damaged: {error}") from None
        if self.size > _ANY_RATIO + MAX_RATIO * self._packed.size:
            raise text.UnreadableError(f"unpacks to over the limit of {MAX_RATIO} times its size")
        return size


def _unpacked(file: io.BufferedIOBase) -> "io.BufferedReader[Any]":
    """A `peek` at it waits for a full buffer, even on a pipe."""
    stream = io.BufferedReader(_Counted(file))
    return io.BufferedReader(_Unzipped(stream)) if stream.peek()[:2] == b"\x1f\x8b" else stream
