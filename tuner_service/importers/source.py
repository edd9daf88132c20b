"""From bytes to numbered lines, whatever the encoding and the line ends."""

import codecs
import io
import re
from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from typing import IO, Any

from . import capacity
from .collector import UnreadableError

Lines = Iterator[tuple[int, str]]
COMMENTS = ("#", "//")

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_CONTROL = re.compile(rb"[\x00-\x07\x0e-\x1a\x1c-\x1f]")
_INVISIBLE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\ufeff\u200b-\u200f\u2060\x00\x1a]")
_FENCE = re.compile(r"\s*```\w*\s*")
_FALLBACK = "tuner_service.cp1252"


def _as_cp1252(error: Any) -> tuple[str, int]:
    return bytes(error.object[error.start : error.end]).decode("cp1252", "replace"), error.end


codecs.register_error(_FALLBACK, _as_cp1252)


class Source(io.RawIOBase):
    """A stream whose start can be looked at before it is read. Pipes cannot seek."""

    def __init__(
        self, stream: IO[bytes], dims: Mapping[str, int] | None = None, size: int = 0
    ) -> None:
        """`size`, where it is known, lets a source over the limit be refused unread."""
        self.dims = dims or {}
        self.head = stream.read(2**16)
        self.encoding = encoding_of(self.head)
        self._start = io.BytesIO(self.head)
        self._rest = stream
        self._size = size
        self._read = 0

    def check_size(self) -> None:
        if max(self._size, self._read) > capacity.MAX_BYTES:
            raise UnreadableError(f"the source is over the limit of {capacity.MAX_BYTES:,} bytes")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._start.read(len(buffer)) or self._rest.read(len(buffer))
        self._read += len(data)
        self.check_size()
        buffer[: len(data)] = data
        return len(data)

    @cached_property
    def head_lines(self) -> list[str]:
        """The first of `lines`, and none unless it is text. The last one may be cut short."""
        return [line for _, line in Source(io.BytesIO(self.head)).lines()]

    def lines(self) -> Lines:
        return _lines(self, self.encoding) if self.encoding else iter(())


def encoding_of(head: bytes) -> str | None:
    """None for what is not text."""
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    # An ONNX model starts with the tag of its ir_version.
    if head.startswith(b"\x08"):
        return None
    for encoding, high, low in ("utf-16-le", 1, 0), ("utf-16-be", 0, 1):
        if head[high::2].count(0) > 0.4 * len(head) and head[low::2].count(0) < 0.05 * len(head):
            return encoding
    return None if len(_CONTROL.findall(head.replace(b"\0\0", b""))) > len(head) / 20 else "utf-8"


def _lines(source: Source, encoding: str) -> Lines:
    # Among line feeds, a lone carriage return is a progress bar and starts no new line.
    newline = "\n" if "\n" in source.head.decode(encoding, _FALLBACK).rstrip() else None
    text = io.TextIOWrapper(io.BufferedReader(source, 2**16), encoding, _FALLBACK, newline)
    for number, line in enumerate(iter(partial(text.readline, capacity.MAX_LINE + 1), ""), 1):
        if len(line) > capacity.MAX_LINE:
            raise UnreadableError(f"the line is over {capacity.MAX_LINE:,} characters", number)
        if not line.isascii() or "\x1b" in line or "\0" in line or "\x1a" in line:
            line = _INVISIBLE.sub("", line)
        yield number, "" if "```" in line and _FENCE.fullmatch(line) else line.rstrip("\r\n")


def is_blank_or_comment(line: str) -> bool:
    start = line.lstrip()
    return not start or start.startswith(COMMENTS)
