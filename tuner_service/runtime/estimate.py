"""How samples become times, and times a verdict. Noise only ever adds time."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median_low, quantiles

from tuner_service.records import Timing

from .stopwatch import Sample

MIN_GAIN = 1.02
PARTS = 3
"""A race is cut into so many stretches. The quietest gives a time, and another must confirm it."""
_SETTLED = 1.1
_CROWDED = 0.25
"""The waiting for a processor, against a race's own time, from which on the host is too busy."""
_QUIET_SHARE, _QUIET_LEAST = 0.1, 3


@dataclass
class Series:
    """One contestant's samples, in the order in which they were taken."""

    repeat: int = 1
    """How often one call does the work."""
    samples: list[Sample] = field(default_factory=list)

    @property
    def call_s(self) -> float:
        return min(_quiet(part) for part in self.parts if part)

    @property
    def seconds(self) -> float:
        return self.call_s / self.repeat

    def timing(self, slowdown: float = 1) -> Timing:
        times = [sample.seconds * 1e6 / self.repeat / slowdown for sample in self.samples]
        low, _, high = quantiles(times, method="inclusive") if len(times) > 1 else (0, 0, 0)
        return Timing(self.seconds * 1e6 / slowdown, high - low, len(times))

    @property
    def parts(self) -> list[list[Sample]]:
        count = len(self.samples)
        return [self.samples[i * count // PARTS : (i + 1) * count // PARTS] for i in range(PARTS)]

    @property
    def is_clean(self) -> bool:
        return all(any(not sample.disturbed for sample in part) for part in self.parts if part)


def speedups(baseline: Series, challenger: Series) -> list[float]:
    """One for each stretch of the race in which the baseline ran."""
    scale = challenger.repeat / baseline.repeat
    pairs = zip(baseline.parts, challenger.parts, strict=True)
    return [scale * _quiet(before) / _quiet(after) for before, after in pairs if before]


def beats(baseline: Series, challenger: Series) -> bool:
    return min(speedups(baseline, challenger)) > MIN_GAIN


def is_settled(baseline: Series, challenger: Series) -> bool:
    """Whether the speedup is known to within 10%. A busy host slows the two unequally all along."""
    samples = baseline.samples + challenger.samples
    is_crowded = sum(x.waited_s for x in samples) > _CROWDED * sum(x.seconds for x in samples)
    return is_steady(baseline, challenger) and not is_crowded


def is_steady(baseline: Series, challenger: Series) -> bool:
    """Whether the race's stretches agree on the speedup. One below 1 counts as 1."""
    stored = baseline.seconds / challenger.seconds if beats(baseline, challenger) else 1
    ratios = (max(speedup, 1) / stored for speedup in speedups(baseline, challenger))
    agree = sum(1 / _SETTLED <= ratio <= _SETTLED for ratio in ratios) > PARTS / 2
    return agree and baseline.is_clean and challenger.is_clean


def _quiet(samples: Sequence[Sample]) -> float:
    """The median of the fastest tenth."""
    ranked = sorted(sample.seconds for sample in samples)
    least = _QUIET_LEAST if len(ranked) > 2 * _QUIET_LEAST else 1
    return median_low(ranked[: max(int(_QUIET_SHARE * len(ranked)), least)])
