"""Arguments and external parameters to run a model on: the user's, or made-up ones."""

from collections.abc import Sequence
from math import prod, sqrt
from pathlib import Path
from typing import Any

import numpy as np

from tuner_service.errors import InputError
from tuner_service.problem.arrays import DTYPES

from .cases import EPSILON, decode, encode

TensorType = tuple[tuple[int, ...], str]


def parameter_index(
    rng: np.random.Generator,
    scope: str,
    parameters: dict[tuple[str, str], TensorType],
    files: list[tuple[str | None, Path]],
) -> Any:
    from iree.runtime import ParameterIndex  # Only a child loads the runtime.

    index = ParameterIndex()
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
        if dtype not in DTYPES:
            raise InputError(f"cannot make up {name!r} of {dtype}: give --parameters")
        values = decode(random_array(rng, shape, DTYPES[dtype]))
        if dtype in EPSILON:
            # Sums keep their size from layer to layer, and a vector may hold variances.
            values = values / sqrt(prod(shape[1:])) if len(shape) > 1 else np.abs(values)
        index.add_buffer(name, encode(values, dtype).reshape(-1).view(np.uint8))
    return index


def random_array(rng: np.random.Generator, shape: Sequence[int], dtype: Any, rows: int = 2) -> Any:
    """Wide integers are usually indices or masks, so they stay below `rows`."""
    kind = np.dtype(dtype)
    if kind.kind not in "biu":
        return np.asarray(rng.standard_normal(shape), kind)
    end = 256 if kind.kind != "b" and kind.itemsize == 1 else rows
    return np.asarray(rng.integers(0, end, shape)).astype(kind)
