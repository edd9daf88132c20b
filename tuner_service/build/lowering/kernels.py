"""What a plan is lowered with."""

from collections.abc import Mapping
from dataclasses import dataclass

from tuner_service.records import Candidate, Knobs, Pins


@dataclass(frozen=True)
class Kernels:
    layers: Mapping[str, Candidate]
    """Winners or predictions, by problem key."""
    nodes: Mapping[str, Knobs]
    """By `subgraphs.key_of`. With `DEFAULT`'s, a fusion stays apart and an op is left to IREE."""
    pins: Pins
