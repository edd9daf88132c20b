"""The export format: a header, then one of these a line, each after what it refers to.

It is independent of the tables, so that they can change while old exports stay readable.
"""

import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, field_validator

from tuner_service.records import Choice, DefaultStatus, Options, Target, Timing, Trial, Winner
from tuner_service.schemas.jobs import Kind, ModelLayers, ModelResult, State, Verdict
from tuner_service.schemas.requests import Priority

HEADER = {"format": "tuner-service-export", "version": 1}

Id = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.+-]+$", max_length=250)]
Count = Annotated[int, Field(ge=0, lt=2**31)]
Time = Annotated[float, Field(ge=0, lt=2**37, description="Seconds since 1970")]


class _Line(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, protected_namespaces=())


class TargetLine(_Line):
    type: Literal["target"] = "target"
    target: Target


class ProblemLine(_Line):
    type: Literal["problem"] = "problem"
    key: Id
    problem: dict[str, Any]


class JobLine(_Line):
    type: Literal["job"] = "job"
    id: Id
    target_id: Id
    problem_key: Id
    kind: Kind
    state: State
    priority: Priority = 0
    options: Options = Options()
    cached: bool = False
    deaths: Count = 0
    trials: Count = 0
    spent_s: Time = 0
    default_us: float | None = None
    best_us: float | None = None
    winner_id: Id | None = None
    unsettled_id: Id | None = None
    generator: Count = 0
    default_status: DefaultStatus = "ok"
    verdict: Verdict | None = None
    error: str | None = None
    created_at: Time
    started_at: Time | None = None
    finished_at: Time | None = None


class Member(_Line):
    job_id: Id
    count: int = Field(default=1, ge=1, lt=2**63)
    name: str | None = None


class BatchLine(_Line):
    type: Literal["batch"] = "batch"
    id: Id
    target_id: Id
    name: str | None = None
    kind: Kind
    priority: Priority = 0
    cancelled: bool = False
    follow_up_id: Id | None = None
    created_at: Time
    jobs: list[Member]
    model_results: list[ModelResult] | None = None
    models: list[ModelLayers] | None = None
    left_out: Count = 0


def _check_timing(timing: Timing | None) -> None:
    if timing and not (1e-6 < timing.median_us < 1e15 and 0 <= timing.samples < 2**31):
        raise ValueError("holds an impossible timing")


def _check_generator(generator: int) -> None:
    if not 0 <= generator < 2**31:
        raise ValueError("holds an impossible generator")


class TrialLine(_Line):
    type: Literal["trial"] = "trial"
    job_id: Id
    number: Count
    elapsed_s: Time
    trial: Trial

    @field_validator("trial")
    @classmethod
    def _possible(cls, trial: Trial) -> Trial:
        _check_timing(trial.timing)
        _check_generator(trial.generator)
        return trial


class WinnerLine(_Line):
    type: Literal["winner"] = "winner"
    target_id: Id
    problem_key: Id
    job_id: Id | None = None
    current: bool = True
    rival: bool = False
    reserve: bool = False
    created_at: Time
    winner: Winner

    @field_validator("winner")
    @classmethod
    def _possible(cls, winner: Winner) -> Winner:
        for timing in winner.baseline, winner.best, *(each.timing for each in winner.finalists):
            _check_timing(timing)
        _check_generator(winner.generator)
        return winner


class ChoiceLine(_Line):
    type: Literal["choice"] = "choice"
    target_id: Id
    choice: Choice

    @field_validator("choice")
    @classmethod
    def _possible(cls, choice: Choice) -> Choice:
        if not re.fullmatch(r"[0-9a-f]{1,64}", choice.key):
            raise ValueError("holds an impossible key")
        return choice


class EndLine(_Line):
    type: Literal["end"] = "end"


Line = (
    TargetLine | ProblemLine | JobLine | BatchLine | TrialLine | WinnerLine | ChoiceLine | EndLine
)
READER: TypeAdapter[Line] = TypeAdapter(Annotated[Line, Field(discriminator="type")])
