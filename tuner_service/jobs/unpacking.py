"""The bytes of a file that may be gzipped, up to a limit on how far it unpacks."""

import gzip
import io
import zlib
from typing import Any

from tuner_service.text import UnreadableError

MAX_RATIO = 200
"""Exports shrink some tens of times, and gzip can reach a thousand."""
_ANY_RATIO = 4 * 2**20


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
            raise UnreadableError(f"is damaged: {error}") from None
        if self.size > _ANY_RATIO + MAX_RATIO * self._packed.size:
            raise UnreadableError(f"unpacks to over the limit of {MAX_RATIO} times its size")
        return size


def unpacked(file: io.BufferedIOBase) -> "io.BufferedReader[Any]":
    """A `peek` at it waits for a full buffer, even on a pipe."""
    stream = io.BufferedReader(_Counted(file))
    return io.BufferedReader(_Unzipped(stream)) if stream.peek()[:2] == b"\x1f\x8b" else stream
