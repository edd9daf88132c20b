from dataclasses import dataclass
from typing import Literal

from tuner_service.errors import InputError

from .candidate import Knobs

MAX_BUDGET_S = 86_400
Accept = Literal["exact", "stale", "nearest", "predicted"]
"""The loosest match to accept. Each includes those before it."""
Precision = Literal["f16", "bf16"]
"""What an f32 model may be converted to."""


@dataclass(frozen=True)
class Pins:
    """The user's constraints on a search space."""

    split_k: int | None = None
    winograd: bool = True

    def admits(self, knobs: Knobs) -> bool:
        split = self.split_k in (None, knobs.get("split_k", 1))
        return split and (self.winograd or knobs.get("algorithm") != "winograd")


@dataclass(frozen=True)
class Options:
    """How one job searches. None of it is part of a problem's key."""

    budget_s: float = 60.0
    max_trials: int | None = None
    """New trials. With 0, the job only rechecks and races the stored winner."""
    split_k: int | None = None
    """Try only this many splits of a wgrad's reduction."""
    strategy: str = "surrogate"
    seed: int = 0
    winograd: bool = True
    """False allows only direct convolution."""

    @property
    def pins(self) -> Pins:
        return Pins(self.split_k, self.winograd)

    def __post_init__(self) -> None:
        if not 0 < self.budget_s <= MAX_BUDGET_S:
            raise InputError(f"budget: must be above 0 and at most {MAX_BUDGET_S} seconds")
        if self.max_trials is not None and self.max_trials < 0:
            raise InputError("max_trials: must be at least 0")
        if self.split_k is not None and self.split_k < 1:
            raise InputError("split_k: must be at least 1")
        if self.seed < 0:
            raise InputError("seed: must be at least 0")
