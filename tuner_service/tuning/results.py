"""Reads the file that a bundle writes."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from tuner_service.errors import InputError
from tuner_service.problem import Conv, ProblemError
from tuner_service.problem.parse import parse_problem
from tuner_service.records import Target, Trial, Winner
from tuner_service.tuning.standalone import RESULTS_HEADER

MAX_BYTES = 2**30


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


def read_results(path: Path) -> list[Run] | None:
    """None for a file of another kind."""
    with path.open("rb") as file:
        start = file.read(200)
        encoding = json.detect_encoding(start)
        if f'"{RESULTS_HEADER["format"]}"' not in start.decode(encoding, errors="replace"):
            return None
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: is over the limit of 1 GiB for a results file")
        text = (start + file.read()).decode(encoding, errors="replace")
    try:
        results = _Results.model_validate_json(text)
        if results.version != RESULTS_HEADER["version"]:
            raise InputError(
                f"{path}: has version {results.version}, which this release cannot read"
            )
        return [
            Run(parse_problem(run.problem), results.target, run.trials, run.winner)
            for run in results.runs
        ]
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the file"
        raise InputError(f"{path}: is damaged: {place}: {first['msg'][:300]}") from None
    except ProblemError as error:
        raise InputError(f"{path}: is damaged: {error}") from None
