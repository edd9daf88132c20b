"""What reading a source gives: its problems, and what was wrong with the rest."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from tuner_service.errors import InputError
from tuner_service.problem import Conv
from tuner_service.records import Adapter
from tuner_service.text import BadLine, UnreadableError
from tuner_service.text import printable as printable

from .capacity import MAX_COUNT

_LONGEST_QUOTE = 500


@dataclass
class Item:
    conv: Conv
    count: int = 1
    split_k: int | None = None
    """The split of the reduction that the source asks for."""
    adapters: frozenset[Adapter] = frozenset()
    """What a spec needs beside the winner, for the model's ops that are this problem."""


@dataclass
class Reading:
    items: list[Item] = field(default_factory=list)
    errors: list[BadLine] = field(default_factory=list)
    warnings: list[BadLine] = field(default_factory=list)

    def quote(self, origin: str, lines: Iterable[tuple[int, str]]) -> None:
        """Gives the errors and warnings of one origin their text."""
        listed = *self.errors, *self.warnings
        wanted = {bad.line for bad in listed if bad.line and bad.origin == origin}
        texts: dict[tuple[str, int | None], str] = {}
        with suppress(UnreadableError):  # It is among the errors already.
            for number, line in lines if wanted else ():
                if number in wanted:
                    texts[origin, number] = quoted(line)
                    if len(texts) == len(wanted):
                        break
        for each in self.errors, self.warnings:
            each[:] = [replace(b, text=texts.get((b.origin, b.line), b.text)) for b in each]


def counted(conv: Conv, count: object, split_k: object) -> Item:
    """An item from the values that a user wrote. None is a value left out."""
    numbers: list[int | None] = []
    for name, value in ("count", count), ("split_k", split_k):
        in_digits = isinstance(value, str) and re.fullmatch(r"\s*[0-9]{1,18}\s*", value)
        if in_digits or (isinstance(value, float) and value.is_integer()):
            value = int(value)  # type: ignore[call-overload]
        if value is not None and not (type(value) is int and 1 <= value <= MAX_COUNT):
            raise InputError(f"{name}: must be a whole number from 1 to 10^12, not {value!r:.60}")
        numbers.append(value if isinstance(value, int) else None)
    if numbers[1] and conv.direction != "wgrad":
        raise InputError("split_k: only a wgrad's reduction is split")
    return Item(conv, numbers[0] or 1, numbers[1])


def merge_into(items: dict[str, Item], item: Item, times: int = 1) -> Item:
    """Adds an item to those of its key. Splits that disagree leave the split open."""
    merged = items.get(item.conv.key)
    if merged is None:
        merged = items[item.conv.key] = Item(item.conv, 0, item.split_k)
    merged.count += item.count * times
    merged.adapters |= item.adapters
    if merged.split_k != item.split_k:
        merged.split_k = None
    return merged


def quoted(line: str) -> str:
    return printable(line[:_LONGEST_QUOTE].expandtabs().strip())
