"""Winners, and the lookups and specs that serve them."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from tuner_service.records import (
    Candidate,
    Choice,
    DefaultStatus,
    Entry,
    Evidence,
    Finalist,
    Knobs,
    Timing,
    Winner,
    WinnerStatus,
)
from tuner_service.records.options import Accept as Accept

from .base import Answer

Match = Literal[Accept, "none"]
WinnerSort = Literal["newest", "speedup", "saved"]


class WinnerView(Answer):
    id: str
    key: str
    target: str
    job: str | None
    status: WinnerStatus
    config: dict[str, Any]
    knobs: Knobs
    baseline_us: float
    best_us: float
    speedup: float
    baseline: Timing
    best: Timing
    evidence: Evidence
    default_config: dict[str, Any]
    default_status: DefaultStatus = Field(
        default="ok",
        description="How IREE's default fared. Unless it is `ok`, the baseline, the speedup and "
        "the time saved refer to the first right candidate of the prior.",
    )
    settled: bool = Field(default=True, description="Its race fixed the speedup to within 10%")
    finalists: list[Finalist] = Field(default=[], description="All that raced, the baseline first")
    generator: int = Field(default=0, description="The version of the kernels that found it")
    outdated: bool = Field(default=False, description="Its back end has a newer generator")
    unsafe: bool = Field(
        default=False,
        description="A Winograd kernel without the range check. No lookup or spec gives it.",
    )
    current: bool = Field(description="False once a later race or import has replaced it")
    rival: bool = Field(description="Awaits a settled race against the current winner")
    reserve: bool = Field(
        default=False,
        description="Serves with `winograd: false`, or where the current one is unsafe",
    )
    created_at: datetime
    entries: list[Entry] | None = Field(default=None, description="Its spec entries, on request")

    def to_record(self) -> Winner:
        if self.entries is None:
            raise ValueError("this winner was fetched without its entries")
        candidate = Candidate(self.knobs, tuple(self.entries), self.config)
        rest = self.baseline, self.best, self.evidence, self.default_config, self.id
        trust = self.default_status, self.settled, self.generator, tuple(self.finalists)
        return Winner(self.status, candidate, *rest, *trust)


class ListedWinner(WinnerView):
    problem: dict[str, Any]
    name: str | None
    notation: str
    saved_us: float


class Unmeasured(Answer):
    """A neighbour's config adapted to this problem, or a predicted one. It has not been run."""

    status: Literal["unmeasured"] = "unmeasured"
    config: dict[str, Any]
    knobs: Knobs
    baseline_us: None = None
    best_us: None = None
    speedup: None = None
    neighbour: WinnerView | None = Field(default=None, description="Null if it is predicted")
    entries: list[Entry] | None = None

    @property
    def keeps_pipeline(self) -> bool:
        """As its neighbour's. The knobs of one kernel family say nothing about another's."""
        return bool(self.neighbour and self.neighbour.knobs["pipeline"] == self.knobs["pipeline"])


class LookupResult(Answer):
    key: str
    match: Match
    winner: WinnerView | Unmeasured | None = Field(default=None, discriminator="status")
    job: str | None = Field(default=None, description="With `tune_missing`, the job that tunes it")
    default_fault: str = Field(
        default="",
        description="Where there is no exact winner: why IREE's default is known to be wrong, "
        "or not to compile",
    )
    failed: list[Knobs] = Field(default=[], description="Candidates that failed as well")


class Lookup(Answer):
    target: str
    results: list[LookupResult]
    batch: str | None = Field(
        default=None, description="With `tune_missing`, the batch of the misses"
    )
    choices: list[Choice] = Field(default=[], description="Of the `subgraphs` that were raced")
    warnings: list[str] = Field(default=[])


class SpecView(Answer):
    target: str
    digest: str = Field(description="Also the ETag")
    files: dict[str, str] = Field(description="Name to text")
    flags: list[str] = Field(description="For `iree-compile`, run in the folder of the files")
    winners: int = Field(description="How many went into it, with the unmeasured ones")
    unmeasured: dict[str, Accept] = Field(default={}, description="By key, the inexact matches")
    batch: str | None = Field(default=None, description="With `tune_missing`, that of the misses")
    entries: list[Entry] | None = Field(default=None, description="The same as data, on request")
    warnings: list[str] = Field(default=[])
