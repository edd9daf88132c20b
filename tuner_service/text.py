"""The one place where a user's bytes become text, however the file was saved."""

import io
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import IO, TYPE_CHECKING

if TYPE_CHECKING:
    from bs4 import UnicodeDammit

Lines = Iterator[tuple[int, str]]

SAMPLE = 8 * 2**20
"""How much of a stream decides its encoding."""
MAX_LINE = 64 * 2**20
MAX_BLANK = 2 * 2**20
"""By how many characters blank lines may outweigh the others."""

logging.getLogger("bs4.dammit").setLevel(logging.ERROR)  # It warns of every empty file.


class UnreadableError(Exception):
    """Nothing more of the source can be read."""

    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause)
        self.line = line


@dataclass(frozen=True, slots=True)
class BadLine:
    """`text` is the line itself, or the start of a long one."""

    origin: str
    line: int | None
    cause: str
    text: str | None = None

    def __str__(self) -> str:
        place = self.origin if self.line is None else f"{self.origin}:{self.line}"
        return printable(f"{place}: {self.cause}")


def printable(text: str) -> str:
    """Users' text, with the characters that a terminal would act on spelled out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def first_of(names: Sequence[str], most: int, between: str = ", ") -> str:
    return between.join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)


def _decoded(data: bytes) -> "UnicodeDammit":
    from bs4 import UnicodeDammit  # Slow to import, and most commands read no file.

    # Statistical detectors take logs with colours or progress bars for UTF-16, or for binary.
    return UnicodeDammit(data, user_encodings=["utf-8", "cp1252", "latin-1"])


def decode(data: bytes) -> str:
    return (_decoded(data).unicode_markup or "").replace("\0", "")


def lines(stream: IO[bytes]) -> Lines:
    """Numbered, and without their ends. The stream is read as far as they are."""
    buffer = io.BufferedReader(stream, SAMPLE)  # type: ignore[type-var]
    size = len(sample := buffer.peek())
    while len(sample) == SAMPLE and size and not sample[size - 4 : size].isascii():
        size -= 4  # A sample must not end inside a character.
    start = _decoded(sample[:size])
    buffer.read(size - len(start.markup))
    # Among line feeds, a lone carriage return is a progress bar and starts no new line.
    newline = "\n" if "\n" in (start.unicode_markup or "").rstrip("\0\r\n ") else None
    text = io.TextIOWrapper(buffer, start.original_encoding, "replace", newline)
    blank = 0
    for number, line in enumerate(iter(partial(text.readline, MAX_LINE + 1), ""), 1):
        if len(line) > MAX_LINE:
            raise UnreadableError(f"the line is over {MAX_LINE:,} characters", number)
        line = line.replace("\0", "")  # A crash leaves runs of them in a log.
        if (blank := blank + (len(line) if line.isspace() else -len(line))) > MAX_BLANK:
            cause = f"blank lines outweigh the others by over the limit of {MAX_BLANK:,} characters"
            raise UnreadableError(cause, number)
        yield number, line.rstrip("\r\n")
