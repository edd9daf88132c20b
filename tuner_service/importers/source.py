"""A source as formats see it: a head to recognise, then bytes or lines to read."""

import io
import re
from functools import cached_property
from typing import IO, Any, cast

from tuner_service import text
from tuner_service.text import Lines, UnreadableError

from . import capacity
from .sizes import Dims

COMMENTS = ("#", "//")

_HEAD_CHARACTERS = 2**16
# A joiner stays inside a word of the scripts that need one.
_INVISIBLE = re.compile(
    r"\x1b\[[0-9;?]*[A-Za-z]|[\ufeff\u200b\u200e\u200f\u2060\x1a]|(?<![^\0-~])[\u200c\u200d]"
)
_FENCE = re.compile(r"\s*```\w*\s*")


class Source(io.RawIOBase):
    """A stream whose start can be looked at before it is read. Pipes cannot seek."""

    def __init__(self, stream: IO[bytes], dims: Dims | None = None, size: int = 0) -> None:
        """`size`, where it is known, lets a source over the limit be refused unread."""
        self.dims = dims or {}
        self.head = stream.read(text.SAMPLE)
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
        data = self._start.read(len(buffer))
        data += self._rest.read(len(buffer) - len(data))
        self._read += len(data)
        self.check_size()
        buffer[: len(data)] = data
        return len(data)

    @cached_property
    def head_lines(self) -> list[str]:
        """The first of `lines`. The last one may be cut short."""
        found, room = [], _HEAD_CHARACTERS
        for _, line in _visible(text.lines(io.BytesIO(self.head))):
            found.append(line[:room])
            if (room := room - len(line) - 1) <= 0:
                break
        return found

    def lines(self) -> Lines:
        return _visible(text.lines(cast("IO[bytes]", self)))


def _visible(lines: Lines) -> Lines:
    for number, line in lines:
        if not line.isascii() or "\x1b" in line or "\x1a" in line:
            line = _INVISIBLE.sub("", line)
        yield number, "" if "```" in line and _FENCE.fullmatch(line) else line


def is_blank_or_comment(line: str) -> bool:
    start = line.lstrip()
    return not start or start.startswith(COMMENTS)
