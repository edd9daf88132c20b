"""Builds of one model on the same input. It runs in a child."""

from math import prod, sqrt
from pathlib import Path
from typing import Any

import iree.runtime as rt
import numpy as np

from tuner_service.errors import InputError
from tuner_service.records import Timing

from .cases import EPSILON, encode, random_values
from .drivers import Found
from .estimate import is_settled
from .machine import Machine, Program
from .timing import Contestant, race

TensorType = tuple[tuple[int, ...], str]

_RACE_S = 2
_TYPES = (*EPSILON, "i8", "i32", "i64")


def compare(
    reference: tuple[Found, Path],
    tuned: tuple[Found, Path],
    rival: Path | None,
    functions: dict[str, tuple[str, list[TensorType]]],
    inputs: list[Any],
    parameters: dict[tuple[str, str], TensorType],
    files: list[tuple[str | None, Path]],
) -> list[tuple[str, float, bool, tuple[Timing, Timing, bool] | None]]:
    """For each function: the difference, whether an output was finite, and the race's outcome."""
    machines = {found: Machine(found.uri, found.threads) for found in {reference[0], tuned[0]}}
    rng, results = np.random.default_rng(0), []
    scopes = dict(sorted(parameters))
    providers = [parameter_index(rng, s, parameters, files).create_provider(s) for s in scopes]

    def bound(found: Found, module: Path, function: str, values: list[Any]) -> Program:
        symbol, types = functions[function]
        program = machines[found].load(module.read_bytes(), symbol, providers)
        pairs = zip(values, types, strict=True)
        program.bind([machines[found].upload(value, dtype or "f32") for value, (_, dtype) in pairs])
        return program

    for function, (_, types) in functions.items():
        values = arguments(rng, function, types, inputs)
        programs = [bound(*build, function, values) for build in (reference, tuned)]
        expected, got = (
            [machines[found].download(view) for view in program.call()]
            for (found, _), program in zip((reference, tuned), programs, strict=True)
        )
        raced = None
        if rival:
            untuned = bound(tuned[0], rival, function, values)
            field = [Contestant(program.sample) for program in (untuned, programs[1])]
            before, after = race(field, _RACE_S)
            raced = before.timing(), after.timing(), is_settled(before, after)
        finite = any(np.isfinite(output).any() for output in expected)
        results.append((function, max(map(_difference, expected, got), default=0), finite, raced))
    return results


def arguments(
    rng: np.random.Generator, function: str, given: list[TensorType], inputs: list[Any]
) -> list[Any]:
    # Anything will do for an argument that is never read.
    types = [(shape, dtype or "f32") for shape, dtype in given]
    if odd := [dtype for _, dtype in types if dtype not in _TYPES]:
        raise InputError(f"cannot pass an argument of {odd[0]} to {function}")
    return inputs or [_made_up(rng, *each, "--input") for each in types]


def parameter_index(
    rng: np.random.Generator,
    scope: str,
    parameters: dict[tuple[str, str], TensorType],
    files: list[tuple[str | None, Path]],
) -> Any:
    index = rt.ParameterIndex()
    for path in (path for named, path in files if named in (None, scope)):
        try:
            index.load(str(path))
        except (RuntimeError, ValueError) as error:
            raise InputError(f"--parameters {path}: {error}") from None
    given = dict(index.items())
    for (of_scope, name), (shape, dtype) in parameters.items():
        if of_scope != scope or name in given:
            continue
        if files:
            raise InputError(f"--parameters: no file has {name!r} in the scope {scope!r}")
        values = _made_up(rng, shape, dtype, "--parameters")
        if dtype in EPSILON:
            # Sums keep their size from layer to layer, and a vector may hold variances.
            values = values / sqrt(prod(shape[1:])) if len(shape) > 1 else np.abs(values)
        index.add_buffer(name, encode(values, dtype))
    return index


def _made_up(rng: np.random.Generator, shape: tuple[int, ...], dtype: str, option: str) -> Any:
    if min(shape, default=0) < 0 or dtype not in _TYPES:
        raise InputError(f"cannot make up {dtype} of shape {list(shape)}: give {option}")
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
