"""Problems from the files that people already have. The format is recognised from the content."""

import io
import os
from contextlib import suppress
from functools import partial
from typing import IO

from tuner_service.errors import TunerError
from tuner_service.process import isolation
from tuner_service.text import BadLine, UnreadableError

from . import commands, foreign, json, log, onnx, table, xlsx
from .collector import Collector
from .miopen.printer import miopen_command
from .reading import Item, Reading
from .sizes import Dims
from .source import Source

__all__ = [
    "Item",
    "Reading",
    "miopen_command",
    "read_bytes",
    "read_file",
    "read_stream",
    "read_text",
    "read_upload",
]

FORMATS = [
    xlsx.FORMAT,
    onnx.FORMAT,
    json.FORMAT,
    table.FORMAT,
]
"""The first that recognises a source reads it. What none recognises is read as a log."""
_UPLOAD_TIMEOUT_S = 120


def read_stream(stream: IO[bytes], origin: str, dims: Dims | None = None, size: int = 0) -> Reading:
    source, collector = Source(stream, dims, size), Collector(origin)
    try:
        source.check_size()
        foreign.check_start(source)
        chosen = next(each for each in (*FORMATS, log.FORMAT) if each.recognises(source))
        if not chosen.isolated:
            foreign.check_lines(source)
        chosen.read(source, collector)
        reading = collector.finish()
    except UnreadableError as error:
        reading = collector.abandon(error)
    return reading if reading.items else _explained(reading, source, origin)


def read_text(text: str, origin: str = "<text>", dims: Dims | None = None) -> Reading:
    return read_bytes(text.encode(errors="replace"), origin, dims)


def read_bytes(data: bytes, origin: str, dims: Dims | None = None) -> Reading:
    """Each bad line comes with its text."""
    reading = read_stream(io.BytesIO(data), origin, dims, len(data))
    reading.quote(origin, Source(io.BytesIO(data)).lines())
    return reading


def read_upload(data: bytes, origin: str, dims: Dims) -> Reading:
    """For a server: models and workbooks are read in a child, which can crash or be ended."""
    if not _needs_isolation(Source(io.BytesIO(data))):
        return read_bytes(data, origin, dims)
    call = partial(isolation.call, doing="reading it", timeout_s=_UPLOAD_TIMEOUT_S)
    try:
        reading: Reading = call(f"{__name__}:read_bytes", data, origin, dims)
    except TunerError as error:
        return Reading(errors=[BadLine(origin, None, str(error))])
    return reading


def read_file(path: str | os.PathLike[str], dims: Dims | None = None) -> Reading:
    """A file that cannot be opened is a bad line too."""
    origin = os.fspath(path)
    try:
        with open(path, "rb") as file:
            return read_stream(file, origin, dims, os.fstat(file.fileno()).st_size)
    except OSError as error:
        return Reading(errors=[BadLine(origin, None, (error.strerror or str(error)).lower())])


def _needs_isolation(source: Source) -> bool:
    return any(each.isolated and each.recognises(source) for each in FORMATS)


def _explained(reading: Reading, source: Source, origin: str) -> Reading:
    *names, last = (each.name for each in (log.FORMAT, *FORMATS))
    expected = f"expected {', '.join(names)}, or {last}"
    with suppress(UnreadableError):  # It is among the errors already.
        ours = _needs_isolation(source) or any(map(commands.starts_in, source.head_lines))
        if not ours and (found := foreign.named(source)):
            cause = f"this is {found[1]}, which is not read: {expected}"
            return Reading(errors=[BadLine(origin, found[0], cause)])
    reading.errors = reading.errors or [BadLine(origin, None, f"no convolution found: {expected}")]
    return reading
