"""Many problems on one budget: first a winner for each, then trials where most is to be gained."""

from .layer import Task
from .rounds import sweep

__all__ = ["Task", "sweep"]
