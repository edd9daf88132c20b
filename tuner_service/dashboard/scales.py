"""Where values fall in a chart, in percent of its width or height."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

from .figures import us

T = TypeVar("T")
Tick = tuple[float, str]
_LADDERS = (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8), (1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,)
_MOST_TICKS = 7


@dataclass(frozen=True)
class TimeScale:
    """Logarithmic, with the slowest at the top. What is slower still stays at the top."""

    low: float
    high: float

    @classmethod
    def around(cls, times: Sequence[float], keep: float = 0) -> Self:
        """A few very slow trials must not flatten the rest."""
        ordered = sorted(times)
        typical = max(ordered[(len(ordered) - 1) * 9 // 10], keep)
        return cls(ordered[0] / 1.1, min(max(ordered[-1], keep), 2 * typical) * 1.1)

    def __call__(self, time_us: float) -> float:
        return max(0, 100 * math.log(self.high / time_us) / math.log(self.high / self.low))

    def ticks(self) -> list[Tick]:
        decades = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
        for ladder in _LADDERS:
            steps = (step * 10.0**decade for decade in decades for step in ladder)
            values = [value for value in steps if self.low <= value <= self.high]
            if len(values) <= _MOST_TICKS:
                break
        return [(self(value), us(value)) for value in values or [math.sqrt(self.low * self.high)]]


def whole_ticks(last: int) -> range:
    steps = (step * 10**decade for decade in range(10) for step in (1, 2, 5))
    step = next(step for step in steps if last <= step * _MOST_TICKS)
    return range(step, last + 1, step)


def thinned(items: Sequence[T], most: int) -> Sequence[T]:
    """An even sample."""
    return items[:: -(-len(items) // most) or 1]
