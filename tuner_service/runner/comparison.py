"""Two builds of one model on the same random input. It runs in a child."""

from pathlib import Path
from typing import Any

import numpy as np

from tuner_service.errors import InputError
from tuner_service.records import Comparison

from .cases import EPSILON, random_values
from .machine import Machine
from .timing import race

_RACE_S = 2


def compare(
    uri: str,
    threads: int | None,
    modules: tuple[Path, Path],
    functions: dict[str, list[tuple[tuple[int, ...], str]]],
) -> list[Comparison]:
    """`modules` are the untuned one and the tuned one."""
    machine, rng, found = Machine(uri, threads), np.random.default_rng(0), []
    for function, types in functions.items():
        arguments = [machine.upload(_argument(rng, *each), each[1]) for each in types]
        programs = [machine.load(path.read_bytes(), function) for path in modules]
        for program in programs:
            program.bind(arguments)
        outputs = [[machine.download(view) for view in program.call()] for program in programs]
        difference = max(map(_difference, *outputs), default=0.0)
        halves = [EPSILON[dtype] for _, dtype in types if dtype in ("f16", "bf16")]
        tolerance = 16 * max(halves) if halves else 1e-4
        timings = race([program.seconds for program in programs], _RACE_S)
        found.append(Comparison(function, difference, tolerance, *timings))
    return found


def _argument(rng: np.random.Generator, shape: tuple[int, ...], dtype: str) -> Any:
    if min(shape, default=0) < 0 or dtype not in (*EPSILON, "i8", "i32", "i64"):
        raise InputError(f"--verify cannot make up an argument of {dtype} and shape {list(shape)}")
    # Wide integers are usually indices, and these two are valid ones.
    if dtype in ("i32", "i64"):
        return rng.integers(0, 2, shape)
    return random_values(rng, shape, dtype, real=True)


def _difference(untuned: Any, tuned: Any) -> float:
    finite = np.isfinite(untuned)
    if not np.array_equal(untuned[~finite], tuned[~finite], equal_nan=True):
        return np.inf
    expected = untuned[finite].astype(np.float64)
    worst = np.nan_to_num(np.abs(tuned[finite] - expected), nan=np.inf).max(initial=0)
    return float(worst / (np.abs(expected).max(initial=0) or 1))
