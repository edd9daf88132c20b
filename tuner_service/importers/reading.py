"""What reading a source gives: its problems, and what was wrong with the rest."""

from dataclasses import dataclass, field

from tuner_service.errors import InputError
from tuner_service.problem import Conv

from .capacity import MAX_COUNT


@dataclass
class Item:
    conv: Conv
    count: int = 1
    split_k: int | None = None
    """The split of the reduction that the source asks for."""


@dataclass(frozen=True, slots=True)
class BadLine:
    origin: str
    line: int | None
    cause: str

    def __str__(self) -> str:
        place = self.origin if self.line is None else f"{self.origin}:{self.line}"
        return printable(f"{place}: {self.cause}")


@dataclass
class Reading:
    items: list[Item] = field(default_factory=list)
    errors: list[BadLine] = field(default_factory=list)
    warnings: list[BadLine] = field(default_factory=list)


def counted(conv: Conv, count: object, split_k: object) -> Item:
    """An item from the values that a user wrote. None is a value left out."""
    numbers: list[int | None] = []
    for name, value in ("count", count), ("split_k", split_k):
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if value is not None and not (type(value) is int and 1 <= value <= MAX_COUNT):
            raise InputError(f"{name}: must be a whole number from 1 to 10^12, not {value!r:.60}")
        numbers.append(value if isinstance(value, int) else None)
    if numbers[1] and conv.direction != "wgrad":
        raise InputError("split_k: only a wgrad's reduction is split")
    return Item(conv, numbers[0] or 1, numbers[1])


def merge_into(items: dict[str, Item], item: Item) -> Item:
    """Adds an item to those of its key. Splits that disagree leave the split open."""
    merged = items.get(item.conv.key)
    if merged is None:
        merged = items[item.conv.key] = Item(item.conv, 0, item.split_k)
    merged.count += item.count
    if merged.split_k != item.split_k:
        merged.split_k = None
    return merged


def printable(text: str) -> str:
    """Users' text, with the characters that a terminal would act on spelled out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
