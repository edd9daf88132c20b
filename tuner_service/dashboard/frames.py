"""The ends of a job chart's axes. A live page names its own, so that no update moves them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from tuner_service.errors import InputError
from tuner_service.schemas.jobs import JobView
from tuner_service.store.activity import TrialRow

from .scales import TimeScale, trial_ticks

_LEAST_RATE = 2
"""Trials a second. The first ones are too slow to go by."""
_ROOM = ((1, 300), (8, 4), (32, 2))
"""Up to so many timed trials, how much faster a later one may well be."""


@dataclass(frozen=True)
class Frame:
    trials: int
    times: TimeScale

    def __str__(self) -> str:
        return f"{self.trials}_{self.times.low:.3g}_{self.times.high:.3g}"

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            trials, low, high = map(float, text.split("_"))
            if 1 <= trials <= 1e10 and 1e-9 <= low < high / 1.01 <= 1e18:
                return cls(int(trials), TimeScale(low, high))
        except ValueError:
            pass
        raise InputError("axes: must be TRIALS_FASTEST_SLOWEST, with times in microseconds")

    @classmethod
    def with_room(cls, job: JobView, trials: Sequence[TrialRow]) -> Self | None:
        """For what the rest of its budget may bring. None until a trial has a time."""
        if not (times := [trial.median_us for trial in trials if trial.median_us]):
            return None
        now, last = job.progress, trials[-1].number
        rate = max(last / max(now.spent_s, 1), _LEAST_RATE)
        more = int(rate * max(now.budget_s - now.spent_s, 0))
        if job.options.max_trials is not None:
            more = min(more, job.options.max_trials)
        room = next((room for count, room in _ROOM if len(times) <= count), 1.3)
        high = TimeScale.around(times, now.default_us or 0).high
        return cls(trial_ticks(last + more)[-1], TimeScale.around([min(times) / room], high / 1.05))
