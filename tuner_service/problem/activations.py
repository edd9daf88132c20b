"""The smooth activations, in float64."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .steps import GELU_CUBE, GELU_SLOPE, Step

Array = NDArray[Any]

_ERF_NODES = np.linspace(-6, 6, 2**16 + 1)


def activate(step: Step, values: Array) -> Array:
    x, alpha = values.astype(np.float64), step.alpha or 0
    forms: dict[str, Callable[[], Array]] = {
        "sigmoid": lambda: _sigmoid(x),
        "silu": lambda: x * _sigmoid(x),
        "tanh": lambda: np.tanh(x),
        "gelu": lambda: x / 2 * (1 + _erf(x / math.sqrt(2))),
        "gelu_tanh": lambda: x / 2 * (1 + np.tanh(GELU_SLOPE * (x + GELU_CUBE * x * x * x))),
        "hardsigmoid": lambda: np.clip(alpha * x + 0.5, 0, 1),
        "hardswish": lambda: x * np.clip(x / 6 + 0.5, 0, 1),
        "elu": lambda: np.where(x < 0, alpha * np.expm1(np.minimum(x, 0)), x),
    }
    return forms[step.op]().astype(np.float32)


def _sigmoid(x: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh(x / 2))


def _erf(x: Array) -> Array:
    """NumPy has none. Between these nodes a straight line is within 1e-8."""
    table = np.fromiter(map(math.erf, _ERF_NODES), np.float64)
    place = (np.clip(np.nan_to_num(x), -6, 6) + 6) * (2**16 / 12)
    below = np.minimum(place.astype(np.int32), 2**16 - 1)
    return np.asarray(table[below] + (place - below) * np.diff(table)[below])
