"""The plain data that the layers hand to each other, and that the store keeps."""

from .candidate import DEFAULT, Candidate, Entry, Knobs, Stage, knobs_id
from .module import Module
from .outcome import Comparison, Evidence, Timing, Trial, TrialStatus, Winner, WinnerStatus
from .request import Options
from .target import Backend, Target

__all__ = [
    "DEFAULT",
    "Backend",
    "Candidate",
    "Comparison",
    "Entry",
    "Evidence",
    "Knobs",
    "Module",
    "Options",
    "Stage",
    "Target",
    "Timing",
    "Trial",
    "TrialStatus",
    "Winner",
    "WinnerStatus",
    "knobs_id",
]
