"""Who is sampled when, and for how long: in a trial, and in a race."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tuner_service.records import Timing

from .estimate import PARTS, Series, is_steady
from .stopwatch import Sample, Sampler, on_the_wall, on_this_thread

SAMPLE_S = 0.002
_LONG_CALL_S, _VERY_LONG_CALL_S = 0.05, 0.25
_CLEAR_LOSER = 1.5
_TRIAL_SAMPLES = 9
_SLOW_HOST, _SLOWEST_HOST = 1.05, 3
_SHORT_RACE_S = 1
_MIN_ROUNDS = 2 * PARTS
_TURN_SAMPLES, _TURN_S = 6, 0.03


@dataclass
class Contestant:
    sampler: Sampler
    repeat: int = 1
    """How often one call does the work."""
    call_s: float = math.inf
    """The shortest call so far."""
    cold: bool = False
    """Its sampler sets up the caches, and makes one call."""

    def call(self, calls: int = 1) -> Sample:
        sample = self.sampler(calls)
        self.call_s = min(self.call_s, sample.seconds)
        return sample

    def sample(self) -> Sample:
        if self.call_s < _LONG_CALL_S and not self.cold:
            self.call()  # Another contestant's data is in the caches.
        return self.call(self._calls)

    def turn(self) -> list[Sample]:
        """In a race. The outer caches take several calls to fill with its own data again."""
        first = self.sample()
        count = 1 if self.cold else min(_TURN_SAMPLES, int(_TURN_S / max(self.call_s, SAMPLE_S)))
        return [first, *(self.call(self._calls) for _ in range(1, count))]

    @property
    def _calls(self) -> int:
        return max(1, min(int(SAMPLE_S / max(self.call_s, 1e-9)), 1000))


@dataclass(frozen=True)
class Ration:
    """For a baseline whose calls are too dear to make in every round."""

    known_s: float
    """The time of a call, from its trial."""
    calls: int
    """The most that may be made to confirm it."""

    def wants_call(self, series: Series) -> bool:
        times = sorted(sample.seconds for sample in series.samples)
        confirmed = len(times) > 1 and times[1] < _SLOW_HOST * times[0]
        return len(times) <= self.calls and not confirmed


class Trials:
    """Times one kernel after another. The best so far is the control, and takes turns with each."""

    def __init__(self) -> None:
        self._control: Contestant | None = None
        self._control_s = math.inf
        """On a quiet host."""

    def time(self, contestant: Contestant, first: Sample, best_s: float) -> Timing:
        """Its first call has been made. A clear loser gets few more."""
        ours = Series(contestant.repeat, [first])
        costly = first.seconds > 1 or (first.seconds > _LONG_CALL_S and ours.seconds > 3 * best_s)
        if costly and not first.disturbed:
            return ours.timing()
        control = self._control
        theirs = Series(control.repeat if control else 1)
        ours.samples, slowdown = [], 1.0
        while len(ours.samples) < _TRIAL_SAMPLES:
            ours.samples.append(contestant.sample())
            if control:
                theirs.samples.append(control.sample())
                slowdown = _slowdown(theirs, self._control_s, ours)
            lost = len(ours.samples) > 1 and ours.seconds / slowdown > _CLEAR_LOSER * best_s
            if lost or len(ours.samples) * ours.call_s > 2 * _LONG_CALL_S:
                break
        if control:
            self._control_s = min(self._control_s, theirs.seconds)
        if ours.seconds / slowdown < self._control_s and ours.call_s < _LONG_CALL_S:
            self._control, self._control_s = contestant, ours.seconds / slowdown
        return ours.timing(slowdown)


def _slowdown(control: Series, quiet_s: float, ours: Series) -> float:
    """The host's. A wait for a core that only the control had is none of it."""
    waited = [all(sample.disturbed for sample in each.samples) for each in (control, ours)]
    ratio = 1 if waited == [True, False] else control.seconds / quiet_s
    return min(ratio, _SLOWEST_HOST) if ratio > _SLOW_HOST else 1


def race(
    field: Sequence[Contestant], least_s: float, most_s: float = 0, ration: Ration | None = None
) -> list[Series]:
    """In turns, with a rotating start, so that drift and noise hit all alike.

    After `least_s` it goes on, up to `most_s`, until the fastest one's speedup over the first is
    steady.
    """
    started = time.monotonic()
    results = [Series(contestant.repeat) for contestant in field]
    for contestant, series in zip(field, results, strict=True):
        if ration and contestant is field[0]:
            series.samples.append(Sample(ration.known_s))
        elif (warm_up := contestant.call()).seconds > _VERY_LONG_CALL_S:
            series.samples.append(warm_up)
    turn, next_look_s = 0, least_s
    while True:
        for i in ((turn + place) % len(field) for place in range(len(field))):
            if ration and i == 0:
                if turn % 2 and ration.wants_call(results[0]):
                    results[0].samples.append(field[0].call())
            elif turn >= _MIN_ROUNDS or not _is_costly_loser(results[i], results):
                results[i].samples += field[i].turn()
        turn, elapsed_s = turn + 1, time.monotonic() - started
        if turn >= _MIN_ROUNDS and elapsed_s >= next_look_s:
            fastest = min(results[1:] or results, key=lambda series: series.seconds)
            if elapsed_s >= most_s or is_steady(results[0], fastest):
                return results
            # Looking after every round would stop at the first lucky agreement.
            next_look_s = min(1.3 * elapsed_s, most_s)


def time_calls(calls: Sequence[Callable[[], object]], *, one_thread: bool) -> list[Timing]:
    """A short race of whole calls from Python."""
    stopwatch = on_this_thread if one_thread else on_the_wall
    return [
        each.timing() for each in race([Contestant(stopwatch(x)) for x in calls], _SHORT_RACE_S)
    ]


def race_cost_s(call_s: float) -> float:
    """The least that a contestant adds to a race that it clearly loses."""
    return call_s * (PARTS if call_s > _VERY_LONG_CALL_S else _MIN_ROUNDS + 1)


def _is_costly_loser(series: Series, results: Sequence[Series]) -> bool:
    if len(series.samples) < PARTS or series.call_s <= _VERY_LONG_CALL_S:
        return False
    return series.seconds > 3 * min(each.seconds for each in results)
