import uuid
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Self

from .candidate import Candidate, Knobs

TrialStatus = Literal[
    "measured", "compile_error", "not_applied", "wrong_result", "timeout", "crash", "duplicate"
]
WinnerStatus = Literal["tuned", "default_wins"]
DefaultStatus = Literal["ok", "wrong_result", "compile_error"]


def new_id() -> str:
    """Unique across databases."""
    return uuid.uuid4().hex


@dataclass(frozen=True)
class Timing:
    median_us: float
    """Of the fastest samples in the quietest third."""
    spread_us: float
    """The interquartile range."""
    samples: int


@dataclass(frozen=True)
class Trial:
    knobs: Knobs
    status: TrialStatus
    timing: Timing | None = None
    message: str = ""
    """Why it failed, in the compiler's or the runtime's words."""
    compile_s: float = 0.0
    run_s: float = 0.0
    binary: str = ""
    """A digest of the compiled kernels."""
    resources: dict[str, int] = field(default_factory=dict)
    """On a GPU: registers, spills, shared_memory."""
    id: str = field(default_factory=new_id)
    generator: int = 0
    """The version of the back end's kernels and space."""

    @property
    def median_us(self) -> float | None:
        return self.timing.median_us if self.timing else None

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class Fault:
    """A known failure of IREE's default."""

    cause: str
    failed: list[Knobs]
    """The candidates that failed too."""


@dataclass(frozen=True)
class Evidence:
    checked_elements: int
    """Compared with the reference on small integers, real values and outliers."""
    max_error: float
    """On the real-valued data, relative to the output's largest magnitude."""
    applied: tuple[str, ...]
    """The markers seen in the compiler's dump."""
    raced: int
    """How many configs were in the final race, including the default."""
    launch_us: float | None = None
    """On a GPU, the time of an empty launch. Measured only for short kernels."""
    launch_bound: bool = False
    """The winner's time is about that of its launches, so the race cannot tell a faster kernel."""


@dataclass(frozen=True)
class Finalist:
    knobs: Knobs
    timing: Timing


@dataclass(frozen=True)
class Choice:
    """How a subgraph of a model runs fastest."""

    key: str
    name: str
    """Of a node of the model that it was raced for."""
    generator: int
    knobs: dict[str, Knobs]
    """By the keys of its nodes and fusions. Empty if nothing beat the prediction."""
    speedup: float = 1
    """Of the subgraph alone, over the prediction."""


@dataclass(frozen=True)
class Winner:
    """The result of a final race. All timings come from that one race."""

    status: WinnerStatus
    candidate: Candidate
    baseline: Timing
    best: Timing
    evidence: Evidence
    default_config: dict[str, Any] = field(default_factory=dict)
    """What IREE chose by itself, in the form of `Candidate.config`."""
    id: str = field(default_factory=new_id)
    default_status: DefaultStatus = "ok"
    """Unless it is `ok`, the baseline is the prior's first correct candidate."""
    settled: bool = True
    """Whether the race fixed the speedup to within 10%."""
    generator: int = 0
    finalists: tuple[Finalist, ...] = ()
    """All that raced, the baseline first."""

    @property
    def speedup(self) -> float:
        return self.baseline.median_us / self.best.median_us

    @property
    def unsafe(self) -> bool:
        """The CPU's Winograd kernels for floats had no range check before its generator 2."""
        knobs = self.candidate.knobs
        on_cpu = knobs.get("pipeline") in ("ChannelsLast", "RegisterTiled")
        inexact = knobs.get("algorithm") == "winograd" and "instruction" not in knobs
        return on_cpu and inexact and self.generator < 2

    def to_json(self) -> dict[str, Any]:
        evidence = asdict(self.evidence) | {"applied": list(self.evidence.applied)}
        parts = {"candidate": self.candidate.to_json(), "evidence": evidence}
        return asdict(self) | parts | {"finalists": list(map(asdict, self.finalists))}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        evidence: dict[str, Any] = data["evidence"] | {
            "applied": tuple(data["evidence"]["applied"])
        }
        parts: dict[str, Any] = {
            "candidate": Candidate.from_json(data["candidate"]),
            "baseline": Timing(**data["baseline"]),
            "best": Timing(**data["best"]),
            "evidence": Evidence(**evidence),
            "finalists": tuple(
                Finalist(each["knobs"], Timing(**each["timing"]))
                for each in data.get("finalists", ())
            ),
        }
        return cls(**data | parts)
