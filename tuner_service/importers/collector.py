"""Collects a source's problems and errors, so that a bad line never stops the rest."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TypeVar

from tuner_service.errors import InputError
from tuner_service.text import BadLine, UnreadableError, printable

from . import capacity
from .reading import Item, Reading, merge_into, quoted
from .source import Source

Entry = TypeVar("Entry")
Repeatable = TypeVar("Repeatable", bound=Hashable)
Warn = Callable[[str], None]

_REMEMBERED = 50_000
_LONGEST_CAUSE = 500


class OtherOperationError(InputError):
    """Another op, such as a pooling. It is an error only if the source has no convolution."""

    def __init__(self, name: str) -> None:
        super().__init__(f"unsupported operation {name!r}: only convolutions are tuned")
        self.name = name


class Collector:
    def __init__(self, origin: str) -> None:
        self.taken = 0
        """How many entries were read or refused."""
        self._origin = origin
        self._texts: Mapping[int, str] = {}
        self._items: dict[str, Item] = {}
        self._errors: list[BadLine] = []
        self._warnings: list[BadLine] = []
        self._unlisted = 0
        self._known: dict[Hashable, list[Item] | InputError] = {}
        self._others: Counter[str] = Counter()
        self._first_other: BadLine | None = None

    @contextmanager
    def part(self, name: str, texts: Mapping[int, str]) -> Iterator[None]:
        """A part with its own line numbers and header, such as a sheet."""
        whole = self._origin
        self._origin, self._texts, self._known = f"{whole}[{name}]", texts, {}
        yield
        self._origin, self._texts = whole, {}

    def read(
        self,
        line: int | None,
        parse: Callable[[Entry, Warn], list[Item]],
        entry: Entry,
        times: int = 1,
    ) -> list[Item] | InputError:
        """Records and returns the entry's problems, or its `InputError`."""
        outcome: list[Item] | InputError
        try:
            outcome = parse(entry, lambda cause: self.warn(line, cause))
        except InputError as error:
            outcome = error.with_traceback(None)
        self._take(line, outcome, times)
        return outcome

    def read_repeated(
        self,
        line: int,
        parse: Callable[[Repeatable, Warn], list[Item]],
        entry: Repeatable,
        times: int = 1,
    ) -> None:
        """As `read`, but an entry is parsed only once: logs repeat a few lines very often."""
        if (known := self._known.get(entry)) is not None:
            self._take(line, known, times)
            return
        if len(self._known) >= _REMEMBERED:
            self._known.clear()
        self._known[entry] = self.read(line, parse, entry, times)

    def _take(self, line: int | None, outcome: list[Item] | InputError, times: int) -> None:
        self.taken += 1
        if isinstance(outcome, list):
            for item in outcome:
                merge_into(self._items, item, times)
            if len(self._items) > capacity.MAX_PROBLEMS:
                cause = f"more than {capacity.MAX_PROBLEMS:,} different problems: split the source"
                raise UnreadableError(cause, line)
        elif isinstance(outcome, OtherOperationError):
            self._others[outcome.name[:60]] += 1
            self._first_other = self._first_other or self._bad_line(line, str(outcome))
        else:
            self.fail(line, str(outcome))

    def fail(self, line: int | None, cause: str) -> None:
        self.taken += 1
        if len(self._errors) < capacity.MAX_LISTED:
            self._errors.append(self._bad_line(line, cause))
        else:
            self._unlisted += 1

    def warn(self, line: int | None, cause: str) -> None:
        if len(self._warnings) < capacity.MAX_LISTED:
            self._warnings.append(self._bad_line(line, cause))

    def finish(self) -> Reading:
        if self._first_other and not (self._items or self._errors):
            self._errors.append(self._first_other)
        elif self._first_other:
            names = ", ".join(f"{name} ({n:,})" for name, n in self._others.most_common(20))
            cause = printable(f"skipped the lines of other operations: {names}")
            self._warnings.append(replace(self._first_other, cause=cause))
        if self._unlisted:
            self._errors.append(self._bad_line(None, f"and {self._unlisted:,} more bad lines"))
        return Reading(list(self._items.values()), self._errors, self._warnings)

    def abandon(self, error: UnreadableError) -> Reading:
        """No problems at all, so that a part of a source never passes for the whole."""
        self._items.clear()
        self._errors.append(self._bad_line(error.line, str(error)))
        return self.finish()

    def _bad_line(self, line: int | None, cause: str) -> BadLine:
        text = quoted(self._texts[line]) if line and line in self._texts else None
        return BadLine(self._origin, line, printable(cause[:_LONGEST_CAUSE]), text)


@dataclass(frozen=True)
class Format:
    name: str
    """For the error message that lists the formats."""
    recognises: Callable[[Source], object]
    """Looks at the source's head alone."""
    read: Callable[[Source, Collector], None]
    isolated: bool = False
    """A server reads it in a child process, since its library may crash or take long."""
