from dataclasses import dataclass, field
from typing import NamedTuple

from .candidate import Candidate
from .outcome import Trial, TrialStatus

PARAMETER_SCOPE = "trial"


def parameter_name(function: str, place: int) -> str:
    """The parameter that a trial's function reads instead of a constant argument."""
    return f"{function}_arg{place}"


class Command(NamedTuple):
    """One step of a module's run, as a profile has it."""

    op: str
    """`dispatch`, `copy`, `fill`, `alloca` and so on."""
    kernel: str
    """Of a dispatch."""
    time_us: float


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
    function: str = "main"
    parameters: dict[str, int] = field(default_factory=dict)
    """The size in bytes of each parameter that the file loads, for any of its functions."""
    launches: int = 1
    """The dispatches, fills and copies of one run."""

    @property
    def is_shared(self) -> bool:
        """Whether the file also holds other problems' functions."""
        return self.function != "main"

    def trial(self, status: TrialStatus, message: str = "") -> Trial:
        return Trial(
            self.candidate.knobs,
            status,
            message=message,
            compile_s=self.compile_s,
            binary=self.binary,
            resources=self.resources,
        )
