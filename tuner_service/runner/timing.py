"""How calls become times, and times become a verdict."""

import time
from collections.abc import Callable, Sequence
from math import sqrt
from statistics import median, quantiles

from tuner_service.records import Timing

Timer = Callable[[int], float]
"""Makes so many calls, and returns the seconds per call."""

MIN_GAIN = 1.02
_SAMPLE_S = 0.002
_LONG_CALL_S, _VERY_LONG_CALL_S = 0.05, 0.25
_CLEAR_LOSER = 1.5
_TRIAL_SAMPLES = 9
_FEWEST_SAMPLES, _MIN_ROUNDS, _MAX_ROUNDS = 3, 5, 200


def summarize(samples: Sequence[float]) -> Timing:
    low, _, high = quantiles(samples, method="inclusive") if len(samples) > 1 else (0, 0, 0)
    return Timing(median(samples) * 1e6, (high - low) * 1e6, len(samples))


def time_trial(timer: Timer, warm_up_s: float, best_s: float) -> Timing:
    """The first call has been made and took `warm_up_s`. A clear loser gets few more."""
    if warm_up_s > max(_LONG_CALL_S, 3 * best_s) or warm_up_s > 1:
        return summarize([warm_up_s])
    calls = _calls(timer(1))
    samples: list[float] = []
    while len(samples) < _TRIAL_SAMPLES and sum(samples) * calls < 2 * _LONG_CALL_S:
        samples.append(timer(calls))
        if len(samples) >= 2 and min(samples) > _CLEAR_LOSER * best_s:
            break
    return summarize(samples)


def race(timers: Sequence[Timer], seconds: float) -> list[Timing]:
    """In turns, with a rotating start, so that drift and noise hit all alike."""
    deadline = time.monotonic() + seconds
    warm_ups = [timer(1) for timer in timers]
    calls = [_calls(first) for first in warm_ups]
    samples = [[first] if first > _VERY_LONG_CALL_S else [] for first in warm_ups]
    for turn in range(_MAX_ROUNDS):
        if turn >= _MIN_ROUNDS and time.monotonic() > deadline:
            break
        for i in ((turn + place) % len(timers) for place in range(len(timers))):
            latest = samples[i][-1] if samples[i] else warm_ups[i]
            costly = latest > _VERY_LONG_CALL_S and len(samples[i]) >= _FEWEST_SAMPLES
            if costly and latest > 3 * min(map(median, samples)):
                continue
            if latest < _LONG_CALL_S:
                # The last runner's data is in the caches.
                calls[i] = _calls(timers[i](1))
            samples[i].append(timers[i](calls[i]))
    return [summarize(each) for each in samples]


def race_cost_s(call_s: float) -> float:
    """The least that a contestant adds to a race that it clearly loses."""
    return call_s * (_FEWEST_SAMPLES if call_s > _VERY_LONG_CALL_S else _MIN_ROUNDS + 1)


def beats(challenger: Timing, holder: Timing) -> bool:
    """By more than the noise of the race that timed both: about two standard errors each."""
    noise = sum(2 * each.spread_us / sqrt(each.samples) for each in (challenger, holder))
    gain = holder.median_us - challenger.median_us
    return holder.median_us > MIN_GAIN * challenger.median_us and gain > noise


def _calls(seconds: float) -> int:
    return max(1, min(int(_SAMPLE_S / max(seconds, 1e-9)), 1000))
