"""Request bodies."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, PlainValidator, ValidationError

from tuner_service.errors import InputError
from tuner_service.problem.parse import Problem, Whole
from tuner_service.records.options import MAX_BUDGET_S

from .jobs import ModelFigures, ModelLayers
from .winners import Accept

MAX_PROBLEMS = 10_000
MAX_PRIORITY = 1000
MAX_ADAPTED = 16
"""The neighbours that one lookup fits to their problems."""
MAX_TOTAL_BUDGET_S = MAX_PROBLEMS * MAX_BUDGET_S
EXAMPLE = {
    "in_channels": 64,
    "out_channels": 64,
    "input_size": [56, 56],
    "kernel_size": [3, 3],
    "padding": 1,
}

TargetName = Annotated[
    str | None,
    Field(
        max_length=500,
        description="An id, or an architecture that only one target has. "
        "It may be left out while the service knows only one.",
    ),
]
Budget = Annotated[float, Field(gt=0, le=MAX_BUDGET_S, strict=True)]
Priority = Annotated[
    Whole, Field(ge=-MAX_PRIORITY, le=MAX_PRIORITY, description="Higher runs sooner")
]
Winograd = Annotated[bool, Field(description="`false`: only winners of the direct method")]
Name = Annotated[str, Field(max_length=500)]
Text = Annotated[str, Field(max_length=16 * 2**20)]


def _examples(*bodies: Any) -> ConfigDict:
    return ConfigDict(json_schema_extra={"examples": list(bodies)})


def _as_given(*, schema: Any) -> PlainValidator:
    """Problems are parsed later, so that one bad problem need not sink the rest."""
    return PlainValidator(lambda value: value, json_schema_input_type=schema)


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Search(Request):
    budget_s: Budget | None = Field(default=None, description="Seconds a problem; 60 if left out")
    max_trials: Whole | None = Field(default=None, ge=0, le=10**9)
    split_k: Whole | None = Field(default=None, ge=1, le=10**9, description="Pins it, for wgrad")
    strategy: Name | None = None
    seed: Whole | None = Field(default=None, ge=0, lt=2**32)
    winograd: bool | None = Field(default=None, description="`false`: only the direct method")


AnyProblem = Annotated[Any, _as_given(schema=Problem)]


class BatchItem(Search):
    """A problem with a count, or with options of its own."""

    problem: AnyProblem
    count: Whole = Field(default=1, ge=1, le=10**12)
    key: str | None = Field(default=None, description="Ignored: `tuner problems --json` has it")


AnyItem = Annotated[Any, _as_given(schema=Problem | BatchItem)]


class BatchRequest(Search):
    model_config = _examples({"problems": [EXAMPLE], "budget_s": 60, "name": "first layer"})

    problems: list[AnyItem] | None = Field(default=None, max_length=MAX_PROBLEMS)
    text: Text | None = Field(default=None, description="Commands, HLO, JSON or CSV")
    total_budget_s: float | None = Field(
        default=None,
        gt=0,
        le=MAX_TOTAL_BUDGET_S,
        strict=True,
        description="Instead of `budget_s`: seconds for all problems, which are tuned together",
    )
    skip_invalid: bool = False
    left_out: Whole = Field(default=0, ge=0, le=10**9, description="Bad lines that you dropped")
    models: list[ModelLayers] = Field(
        default=[], max_length=1000, description="As `/v1/problems` gives them, for its page"
    )
    target: TargetName = None
    name: Name | None = None
    priority: Priority = 0
    retune: bool | None = Field(
        default=None,
        description="Whether to search on where there is a winner. "
        "If left out: where `budget_s` is given and is more than was spent so far.",
    )


class WinnersRequest(Request):
    """What lookups and specs have in common."""

    model_config = _examples({"problems": [EXAMPLE]})

    target: TargetName = None
    entries: bool = Field(default=False, description="Include the spec entries as data")
    winograd: Winograd = True
    tune_missing: bool = Field(default=False, description="Queue all that are not `exact`")
    budget_s: Budget | None = None
    priority: Priority = 0


class LookupRequest(WinnersRequest):
    problems: list[AnyItem] = Field(max_length=MAX_PROBLEMS)
    accept: Accept | None = Field(default=None, description="Overrides `nearest`")
    nearest: bool = Field(default=True, description="Adapt a neighbour's config on a miss")
    subgraphs: list[Name] = Field(
        default=[], max_length=MAX_PROBLEMS, description="Keys from a plan, for `tuner compile`"
    )


class SpecRequest(WinnersRequest):
    """For a batch, for some problems or keys, for one winner, or else for all of the target."""

    batch: Name | None = None
    problems: list[AnyItem] | None = Field(default=None, max_length=MAX_PROBLEMS)
    keys: list[Name] | None = Field(default=None, max_length=MAX_PROBLEMS)
    winner: Name | None = Field(default=None, description="An id, also of a replaced winner")
    accept: Accept = Field(default="exact", description="The loosest match that may go in")
    merge: Text | None = Field(default=None, description="The text of a spec to merge with")

    @property
    def selects(self) -> bool:
        return bool(self.batch) or self.keys is not None or self.problems is not None


class RevalidationRequest(Request):
    model_config = _examples({"scope": "stale"})

    target: TargetName = None
    scope: Literal["all", "stale"] = Field(
        default="all",
        description="`stale`: only stale, outdated, unsettled and rival winners",
    )
    budget_s: Budget | None = Field(default=None, description="For tuning those that are lost")
    priority: Priority = 0


class ModelResultRequest(ModelFigures, Request):
    target: TargetName = None
    keys: list[Name] = Field(min_length=1, max_length=MAX_PROBLEMS, description="Of its layers")


class CandidatesRequest(Request):
    model_config = _examples({"problem": EXAMPLE, "target": "gfx942", "limit": 5})

    problem: AnyItem
    target: Name = Field(description="An architecture, such as gfx942")
    limit: Whole = Field(default=20, ge=1, le=1000)


R = TypeVar("R", bound=Request)


def validated(kind: type[R], /, **fields: Any) -> R:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        raise InputError(first_error(error)) from None


def first_error(error: ValidationError) -> str:
    first = error.errors()[0]
    return ": ".join(filter(None, (field_name(first["loc"]), first["msg"][:300])))


def field_name(location: tuple[int | str, ...]) -> str:
    parts = (f"[{part}]" if isinstance(part, int) else f".{part[:60]}" for part in location)
    return "".join(parts).lstrip(".")
