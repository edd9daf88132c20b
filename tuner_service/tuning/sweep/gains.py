"""Where another trial is likely to take the most off a model's time. It only orders the work."""

from collections.abc import Sequence
from dataclasses import dataclass

_ALWAYS = 0.15
"""The share of its time that even the most efficient layer may still lose."""
_FADING = 1.5


@dataclass(frozen=True)
class Standing:
    count: int
    flops: float
    bytes: float
    best_s: float
    tried: int
    cost_s: float
    """Of one more trial."""


def next_trials(
    layers: Sequence[Standing], room: Sequence[float], most: int, seconds: float
) -> list[int]:
    """Places in `layers`, by gain for a second spent. None comes more often than its `room`."""
    # The best rates that any layer has reached show what this device can do.
    flops_per_s = max((each.flops / each.best_s for each in layers), default=1)
    bytes_per_s = max((each.bytes / each.best_s for each in layers), default=1)
    chosen: list[int] = []

    def gain(place: int) -> float:
        layer = layers[place]
        least_s = max(layer.flops / flops_per_s, layer.bytes / bytes_per_s)
        open_s = layer.count * (layer.best_s - (1 - _ALWAYS) * least_s)
        return float(open_s / max(layer.tried + chosen.count(place), 1) ** _FADING / layer.cost_s)

    while len(chosen) < most:
        places = [
            place
            for place, layer in enumerate(layers)
            if chosen.count(place) < room[place] and layer.cost_s <= seconds
        ]
        if not places:
            break
        chosen.append(best := max(places, key=gain))
        seconds -= layers[best].cost_s
    return chosen
