"""Batches, jobs and trials."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field

from tuner_service.records import DefaultStatus, Knobs, Options, TrialStatus
from tuner_service.text import BadLine

from .base import Answer
from .winners import WinnerView

State = Literal["queued", "running", "succeeded", "failed", "cancelled", "out_of_budget"]
LIVE = ("queued", "running")
Kind = Literal["tune", "revalidate", "import"]
Verdict = Literal["kept", "broken", "overtaken", "retired"]


class TrialView(Answer):
    id: str
    number: int = Field(description="From 1, within the job")
    status: TrialStatus
    knobs: Knobs
    median_us: float | None
    spread_us: float | None
    samples: int | None
    message: str
    compile_s: float
    run_s: float
    binary: str
    resources: dict[str, int]
    elapsed_s: float = Field(description="Of the job's time, when the trial ended")
    generator: int = Field(default=0, description="The version of the back end's kernels")


class JobProgress(Answer):
    trials: int
    spent_s: float
    budget_s: float
    default_us: float | None
    default_status: DefaultStatus = Field(
        default="ok", description="Unless it is `ok`, IREE's default has no time"
    )
    best_us: float | None = Field(description="So far: only the final race confirms it")


class JobView(Answer):
    id: str
    key: str
    state: State
    kind: Kind
    target: str
    problem: dict[str, Any]
    notation: str
    name: str | None
    count: int = Field(default=1, description="How often the problem occurs in the batch")
    priority: int
    options: Options
    progress: JobProgress
    cached: bool = Field(description="Answered from the database, without a search")
    waiting_for_worker: bool = Field(description="Queued, and its target has no live worker")
    worker: str | None
    deaths: int = Field(description="Workers that died while running it")
    error: str | None
    verdict: Verdict | None = Field(description="Of a revalidation")
    result: WinnerView | None
    unsettled: WinnerView | None = Field(
        default=None,
        description="The outcome of its own race, if that was undecided and a settled winner stays "
        "as `result`",
    )
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


class BatchProgress(Answer):
    """Jobs by state."""

    total: int = 0
    queued: int = 0
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    cancelled: int = 0
    out_of_budget: int = Field(default=0, description="The total budget did not reach them")


class ModelRace(Answer):
    """One function of a model: IREE's own build against the tuned one, in turns."""

    function: str = Field(max_length=500)
    untuned_us: float = Field(gt=1e-6, lt=1e15)
    tuned_us: float = Field(gt=1e-6, lt=1e15)
    settled: bool = Field(description="The race fixed the speedup to within 10%")


class ModelFigures(Answer):
    model: str = Field(max_length=500, description="Its file's name")
    races: list[ModelRace] = Field(min_length=1, max_length=100)
    covered: float = Field(ge=0, le=1, description="The share of its FLOPs that had winners")
    unmeasured: float = Field(default=0, ge=0, le=1, description="And that had unmeasured kernels")


class ModelResult(ModelFigures):
    created_at: datetime


class ModelLayers(Answer):
    """Which of a batch's problems make up a model, at one choice of its symbolic sizes."""

    name: str = Field(max_length=500, description="Its file's name")
    dims: dict[str, int] = Field(default={}, max_length=100)
    counts: dict[str, Annotated[int, Field(ge=1, le=10**12)]] = Field(description="By key")
    flops: float = Field(gt=0, lt=1e30, description="Of all its convolutions and matrix products")


class BatchSummary(Answer):
    id: str
    name: str | None
    kind: Kind
    target: str
    priority: int
    state: State
    progress: BatchProgress
    waiting_for_worker: bool
    follow_up: str | None = Field(description="The batch that tunes what a revalidation lost")
    created_at: datetime
    total_budget_s: float | None = Field(default=None, description="If its jobs share one")
    left_out: int = Field(default=0, description="Bad lines or nodes of its sources")
    model_results: list[ModelResult] = Field(
        default=[], description="Whole models, as `tuner compile --verify` has raced them"
    )


class BatchView(BatchSummary):
    jobs: list[JobView]
    skipped: list[BadLine] = Field(default=[], description="On submission with `skip_invalid`")
    warnings: list[str] = Field(default=[])
