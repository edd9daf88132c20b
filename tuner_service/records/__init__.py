"""The plain data that the layers hand to each other, and that the store keeps."""

from .candidate import (
    CHANNELS_FIRST,
    DEFAULT,
    Adapter,
    Candidate,
    Entry,
    Fence,
    Knobs,
    Stage,
    knobs_id,
)
from .module import Module
from .options import Options, Pins
from .outcome import (
    Choice,
    DefaultStatus,
    Evidence,
    Fault,
    Finalist,
    Timing,
    Trial,
    TrialStatus,
    Winner,
    WinnerStatus,
)
from .target import Backend, Target

__all__ = [
    "CHANNELS_FIRST",
    "DEFAULT",
    "Adapter",
    "Backend",
    "Candidate",
    "Choice",
    "DefaultStatus",
    "Entry",
    "Evidence",
    "Fault",
    "Fence",
    "Finalist",
    "Knobs",
    "Module",
    "Options",
    "Pins",
    "Stage",
    "Target",
    "Timing",
    "Trial",
    "TrialStatus",
    "Winner",
    "WinnerStatus",
    "knobs_id",
]
