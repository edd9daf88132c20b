"""How far a tensor is from its reference, element by element."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_TOLERANCES = {"f32": 1e-4, "f16": 16 * 2.0**-10, "bf16": 16 * 2.0**-7}
_NUDGES = {2: 2.0**-9, 4: 2.0**-17, 8: 2.0**-17}
"""Relative, by the bytes of a float. Well above a sum's rounding, and below the tolerance."""
_NUDGED_PAIRS = 3
_SAMPLE = 2**16


@dataclass(frozen=True, order=True)
class Gap:
    size: float = 0
    """The largest difference, as a share of its element's magnitude plus the usual one."""
    where: str = field(default="", compare=False)


@dataclass(frozen=True)
class Segment:
    """The nodes that compute one output of a probe from its earlier ones."""

    nodes: Sequence[str]
    tensors: Sequence[str]
    """All that they give."""
    raw: Gap
    gap: Gap
    """What rounding does not explain of `raw`."""


def tolerance_for(dtypes: Iterable[str]) -> float:
    """Of a model that computes in these types."""
    return max(_TOLERANCES.get(dtype, 0) for dtype in (*dtypes, "f32"))


def gap(
    expected: Array, got: Array, slack: Array | float = 0, *, exact_integers: bool = True
) -> Gap:
    """NaN and infinities must be the same. Only a difference beyond `slack` counts."""
    if expected.shape != got.shape:
        return Gap(np.inf, f"has the shape {list(got.shape)}, not {list(expected.shape)}")
    if expected.dtype.kind != "f":
        got = got.astype(expected.dtype)  # IREE's integers have no sign.
    differs = (got != expected) & ((got == got) | (expected == expected))
    if not differs.any():
        return Gap()
    right, ours = expected[differs].astype(np.float64), got[differs].astype(np.float64)
    with np.errstate(all="ignore"):
        excess = np.abs(ours - right) - np.broadcast_to(slack, expected.shape)[differs]
        shares = excess / (np.abs(right) + _usual(expected))
        if expected.dtype.kind == "f":
            # ONNX Runtime's Clip and pools give the largest finite number for an infinity.
            shares[np.isinf(ours) & (right == np.sign(ours) * np.finfo(expected.dtype).max)] = 0
        elif exact_integers:  # Large ones may be equal as floats.
            shares = np.where((excess > 0) | (ours == right), np.inf, 0)
    shares = np.nan_to_num(shares, nan=np.inf, posinf=np.inf, neginf=0)
    at = tuple(map(int, np.argwhere(differs)[worst := shares.argmax()]))
    where = f"has {got[at]!s} at {list(at)}, not {expected[at]!s}"
    return Gap(max(float(shares[worst]), 0), where)


def error_of(expected: Array, got: Array) -> float:
    """As a share of the largest magnitude. Shapes, integers, NaN and infinities must be equal."""
    if not isinstance(expected, np.ndarray) or expected.shape != got.shape:
        return np.inf
    if expected.dtype.kind != "f":
        return 0 if np.array_equal(expected, got) else np.inf
    right, ours = expected.astype(np.float64), got.astype(np.float64)
    # ONNX Runtime's Clip and pools give the largest finite number for an infinity.
    finite = np.abs(right) < (largest := np.finfo(expected.dtype).max)
    odd, ours_odd = (np.clip(each[~finite], -largest, largest) for each in (right, ours))
    if not (np.array_equal(odd, ours_odd, equal_nan=True) and np.isfinite(ours[finite]).all()):
        return np.inf
    scale = np.abs(right[finite]).max(initial=0) or 1
    return float(np.abs(ours[finite] - right[finite]).max(initial=0) / scale)


def _usual(values: Array) -> float:
    """The lower quartile of the distinct magnitudes, which no outlier, mask or zero moves."""
    flat = values.reshape(-1)
    flat = flat[np.isfinite(flat) & (flat != 0)]
    if flat.size > _SAMPLE:
        flat = np.random.default_rng(0).choice(flat, _SAMPLE)
    sizes = np.unique(np.abs(flat.astype(np.float64)))
    return float(sizes[(sizes.size - 1) // 4]) if sizes.size else 1


def nudged(inputs: Sequence[Array]) -> Iterator[list[Array]]:
    """The inputs as other rounding might have left them. Small whole numbers are exact."""
    rng = np.random.default_rng(0)

    def noise(x: Array) -> Array:
        signed = rng.uniform(0.5, 1, x.shape) * rng.choice([-1, 1], x.shape)
        return np.where((x == np.rint(x)) & (np.abs(x) < 2**15), 0, _NUDGES[x.itemsize] * signed)

    floats = [place for place, x in enumerate(inputs) if x.dtype.kind == "f"]
    for _ in range(_NUDGED_PAIRS if floats else 0):
        shares = {place: noise(inputs[place]) for place in floats}
        for sign in -1, 1:
            yield [
                scaled(x, 1 + sign * shares[place]) if place in shares else x
                for place, x in enumerate(inputs)
            ]


def scaled(values: Array, factor: Array | float) -> Array:
    with np.errstate(over="ignore"):
        return np.asarray(values * factor, values.dtype)


def spread(expected: Array, others: Iterable[Array]) -> Array:
    """How far each element moves when the inputs are nudged: what rounding alone explains."""
    widest = np.zeros(expected.shape)
    for other in (each for each in others if each.shape == expected.shape):
        with np.errstate(all="ignore"):
            moved = np.abs(other.astype(np.float64) - expected)
        widest = np.maximum(widest, np.nan_to_num(moved, nan=0, posinf=0))
    return widest
