"""Reads the file that a bundle writes."""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ValidationError

from tuner_service.errors import InputError
from tuner_service.problem import Conv, ProblemError
from tuner_service.problem.parse import parse_problem
from tuner_service.records import Target, Trial, Winner
from tuner_service.tuning.standalone import RESULTS_HEADER


@dataclass(frozen=True)
class Run:
    conv: Conv
    target: Target
    trials: list[Trial]
    winner: Winner | None


class _Listed(BaseModel):
    problem: dict[str, Any]
    trials: list[Trial]
    winner: Winner | None


class _Results(BaseModel):
    version: int
    target: Target
    runs: list[_Listed]


def is_results(start: str) -> bool:
    return f'"{RESULTS_HEADER["format"]}"' in start[:200]


def read_results(text: str, origin: str) -> list[Run]:
    try:
        results = _Results.model_validate_json(text)
        if results.version != RESULTS_HEADER["version"]:
            raise InputError(
                f"{origin}: has version {results.version}, which this release cannot read"
            )
        return [
            Run(parse_problem(run.problem), results.target, run.trials, run.winner)
            for run in results.runs
        ]
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the file"
        raise InputError(f"{origin}: is damaged: {place}: {first['msg'][:300]}") from None
    except ProblemError as error:
        raise InputError(f"{origin}: is damaged: {error}") from None
