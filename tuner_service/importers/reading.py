"""What reading a source gives: its problems, and what was wrong with the rest."""

from dataclasses import dataclass, field

from tuner_service.problem import Conv


@dataclass
class Item:
    conv: Conv
    count: int = 1
    split_k: int | None = None
    """The split of the reduction that the source asks for."""


@dataclass(frozen=True)
class BadLine:
    origin: str
    line: int | None
    cause: str

    def __str__(self) -> str:
        place = self.origin if self.line is None else f"{self.origin}:{self.line}"
        return f"{place}: {self.cause}"


@dataclass
class Reading:
    items: list[Item] = field(default_factory=list)
    errors: list[BadLine] = field(default_factory=list)
    warnings: list[BadLine] = field(default_factory=list)
