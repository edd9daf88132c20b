"""Problems from the files that people already have. The format is recognised from the content."""

import io
import os
from functools import partial
from typing import IO

from tuner_service.errors import TunerError
from tuner_service.process import isolation

from . import registry
from .miopen.printer import miopen_command
from .reading import BadLine, Item, Reading
from .sizes import Dims
from .source import Source

__all__ = [
    "BadLine",
    "Item",
    "Reading",
    "miopen_command",
    "read_bytes",
    "read_file",
    "read_stream",
    "read_text",
    "read_upload",
]

_UPLOAD_TIMEOUT_S = 120


def read_stream(stream: IO[bytes], origin: str, dims: Dims | None = None, size: int = 0) -> Reading:
    return registry.read(Source(stream, dims, size), origin)


def read_text(text: str, origin: str = "<text>", dims: Dims | None = None) -> Reading:
    return read_bytes(text.encode(errors="replace"), origin, dims)


def read_bytes(data: bytes, origin: str, dims: Dims | None = None) -> Reading:
    """Each bad line comes with its text."""
    reading = read_stream(io.BytesIO(data), origin, dims, len(data))
    reading.quote(origin, Source(io.BytesIO(data)).lines())
    return reading


def read_upload(data: bytes, origin: str, dims: Dims) -> Reading:
    """For a server: models and workbooks are read in a child, which can crash or be ended."""
    if not registry.needs_isolation(Source(io.BytesIO(data))):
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
