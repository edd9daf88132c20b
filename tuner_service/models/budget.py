"""Shares one budget among a model's layers."""

from collections.abc import Mapping

LEAST_S = 5.0
"""Below this a job measures little more than the default."""
OVERHEAD_S = 0.7
"""Of a job, beyond its budget."""
_FIRST_PASS = 0.35


def first_pass(total_s: float, flops: Mapping[str, float]) -> dict[str, float]:
    """An equal look at each layer, or at the largest if the time does not reach them all."""
    each = max(_FIRST_PASS * total_s / len(flops), LEAST_S)
    reached = max(int(total_s // (each + OVERHEAD_S)), 1)
    largest = sorted(flops, key=lambda key: -flops[key])[:reached]
    return {key: min(each, total_s) for key in flops if key in largest}


def second_pass(left_s: float, times: Mapping[str, float]) -> dict[str, float]:
    """In proportion to the time that each layer still takes in the model."""
    keys = sorted(times, key=lambda key: -times[key])
    while keys:
        rate = (left_s - OVERHEAD_S * len(keys)) / sum(times[key] for key in keys)
        if rate * times[keys[-1]] >= LEAST_S:
            return {key: rate * times[key] for key in keys}
        keys.pop()
    return {}
