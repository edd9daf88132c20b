from dataclasses import dataclass, field

from .candidate import Candidate
from .outcome import Trial, TrialStatus


@dataclass(frozen=True)
class Module:
    """A candidate that compiled and was seen to apply."""

    candidate: Candidate
    vmfb: bytes
    binary: str
    """A digest of the kernels alone."""
    compile_s: float
    repeat: int = 1
    """How often one call runs each dispatch."""
    resources: dict[str, int] = field(default_factory=dict)

    def trial(self, status: TrialStatus, message: str = "") -> Trial:
        return Trial(
            self.candidate.knobs,
            status,
            message=message,
            compile_s=self.compile_s,
            binary=self.binary,
            resources=self.resources,
        )
