"""Gathers what the lines of one source give, so that a bad line never stops the rest."""

from collections.abc import Callable, Hashable
from typing import TypeVar

from tuner_service.errors import InputError
from tuner_service.text import UnreadableError

from . import capacity
from .reading import BadLine, Item, Reading, merge_into, printable

Entry = TypeVar("Entry")
Repeatable = TypeVar("Repeatable", bound=Hashable)
Warn = Callable[[str], None]

_REMEMBERED = 50_000
_LONGEST_CAUSE = 500


class Collector:
    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._items: dict[str, Item] = {}
        self._errors: list[BadLine] = []
        self._warnings: list[BadLine] = []
        self._unlisted = 0
        self._known: dict[Hashable, list[Item] | str] = {}

    def read(
        self, line: int | None, parse: Callable[[Entry, Warn], list[Item]], entry: Entry
    ) -> list[Item] | str:
        """Takes the entry's problems, or the cause of its `InputError`, and returns the same."""
        try:
            items = parse(entry, lambda cause: self.warn(line, cause))
        except InputError as error:
            self.fail(line, str(error))
            return str(error)
        items = [Item(merge_into(self._items, i).conv, i.count, i.split_k) for i in items]
        if len(self._items) > capacity.MAX_PROBLEMS:
            raise UnreadableError(
                f"more than {capacity.MAX_PROBLEMS:,} different problems: split the source", line
            )
        return items

    def read_repeated(
        self, line: int, parse: Callable[[Repeatable, Warn], list[Item]], entry: Repeatable
    ) -> None:
        """As `read`, but an entry is parsed only once: logs repeat a few lines very often."""
        known = self._known.get(entry)
        if known is None:
            if len(self._known) >= _REMEMBERED:
                self._known.clear()
            self._known[entry] = self.read(line, parse, entry)
        elif isinstance(known, str):
            self.fail(line, known)
        else:
            for item in known:
                merge_into(self._items, item)

    def fail(self, line: int | None, cause: str) -> None:
        if len(self._errors) < capacity.MAX_LISTED:
            self._errors.append(self._bad_line(line, cause))
        else:
            self._unlisted += 1

    def warn(self, line: int | None, cause: str) -> None:
        if len(self._warnings) < capacity.MAX_LISTED:
            self._warnings.append(self._bad_line(line, cause))

    def finish(self) -> Reading:
        if self._unlisted:
            self._errors.append(self._bad_line(None, f"and {self._unlisted:,} more bad lines"))
        return Reading(list(self._items.values()), self._errors, self._warnings)

    def abandon(self, error: UnreadableError) -> Reading:
        """No problems at all, so that a part of a source never passes for the whole."""
        self._items.clear()
        self._errors.append(self._bad_line(error.line, str(error)))
        return self.finish()

    def _bad_line(self, line: int | None, cause: str) -> BadLine:
        return BadLine(self._origin, line, printable(cause[:_LONGEST_CAUSE]))
