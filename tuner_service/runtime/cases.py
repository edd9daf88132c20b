"""Random arguments for a problem, and the results that count as right."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod, sqrt

import numpy as np

from tuner_service.problem import Conv, Step
from tuner_service.problem.arrays import DTYPES
from tuner_service.problem.dtypes import INTEGER_RANGE, is_integer
from tuner_service.problem.reference import Array, finish, round_to, sums

from .quantized import fit_epilogue, roundings

EPSILON = {"f32": 2.0**-23, "f16": 2.0**-10, "bf16": 2.0**-7}
_ACTIVATION_ERROR = 2e-6
"""Of a polynomial in f32 that stands for exp, tanh or erf."""
_OUTLIER = {"f32": 1e7, "bf16": 1e7, "f16": 3e3}
_USUAL_PRODUCT = 4
"""The root mean square of a product of two small integers."""
_PIXELS_PER_ROUND, _MOST_ROUNDS = 512, 16
"""A round of odd values for so many outputs leaves most windows without any."""


def encode(values: Array, dtype: str) -> Array:
    """As the device stores them."""
    return np.asarray(values, DTYPES.get(dtype, np.float64), order="C")


def decode(data: Array, dtype: str = "") -> Array:
    """Widened to at least 32 bits. With `dtype`, from their bytes."""
    stored = data.view(DTYPES[dtype]) if dtype else data
    narrow = np.int32 if stored.dtype.kind in "biu" else np.float32
    return stored.astype(np.promote_types(stored.dtype, narrow), copy=False)


@dataclass(frozen=True)
class Case:
    arguments: list[Array]
    expected: Array
    low: Array
    high: Array

    @property
    def poison(self) -> Array:
        """Wrong in every element, so that one that is never written shows."""
        if self.expected.dtype == np.int32:
            return ~self.expected
        return np.full_like(self.expected, np.nan)

    def mismatch(self, got: Array) -> str | None:
        right = (got >= self.low) & (got <= self.high)
        if right.all():
            return None
        wrong = ~right & ~(np.isnan(got) & np.isnan(self.expected))
        if not wrong.any():
            return None
        at = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
        return (
            f"{wrong.sum():,} of {wrong.size:,} elements are wrong; "
            f"at {list(at)} it gave {got[at]:g}, and the reference {self.expected[at]:g}"
        )

    def error(self, got: Array) -> float:
        """The largest, relative to the result's largest magnitude."""
        finite = np.isfinite(self.expected) & np.isfinite(got)
        expected = self.expected[finite].astype(np.float64)
        worst = np.abs(got[finite] - expected).max(initial=0)
        return float(worst / (np.abs(expected).max(initial=0) or 1))


def make_case(conv: Conv, *, real: bool, seed: int = 0) -> Case:
    """Small integers add up exactly in any order. Real values show a loss of precision."""
    rng = np.random.default_rng([seed, real])
    real = real or conv.quantized
    arguments = [random_values(rng, shape, dtype, real) for shape, dtype in conv.arguments]
    totals = sums(conv, arguments)
    if conv.operands[2].has("quantize"):
        arguments = fit_epilogue(rng, conv, totals, arguments)
        return Case(arguments, *roundings(conv, totals, arguments))
    values = (value for step in _steps(conv) for value in step.parameters.values())
    whole = not _is_smooth(conv) and all(value.is_integer() for value in values)
    if is_integer(conv.output_dtype) or (whole and not real):
        expected = finish(conv, totals, arguments)
        return Case(arguments, expected, expected, expected)
    return _within_rounding(conv, arguments, totals, np.abs(totals).max(), _largest)


def make_outlier_case(conv: Conv, seed: int = 0) -> Case:
    """Small integers with a few huge values, infinities and NaN. For floats only.

    An output whose window holds none of them gets the tolerance of ordinary data.
    """
    rng = np.random.default_rng([seed, 2])
    arguments = [random_values(rng, shape, dtype, False) for shape, dtype in conv.arguments]
    marked = [each.copy() for each in arguments]
    for place, operand in enumerate(conv.operands[:2]):
        if operand.role != "w":
            values = round_to(np.array(_odd_values(conv, place)), operand.dtype)
            at = rng.integers(arguments[place].size, size=values.size)
            # A kernel that reads past a row, or pads a product, is most likely to show it here.
            at[:2] = 0, arguments[place].size - 1
            arguments[place].flat[at], marked[place].flat[at] = values, np.nan
    with np.errstate(invalid="ignore"):
        holds, totals = np.isnan(sums(conv, marked)), sums(conv, arguments)

        def largest(sizes: Array) -> Array:
            return np.where(holds, *(np.float32(_largest(each)) for each in (sizes, sizes[~holds])))

        # In a small problem, few ordinary sums may be left to show their usual size.
        scale = np.maximum(largest(np.abs(totals)), _USUAL_PRODUCT * sqrt(_terms(conv)))
        return _within_rounding(conv, arguments, totals, scale, largest)


CASES: dict[str, Callable[[Conv], Case]] = {
    "integers": partial(make_case, real=False),
    "real-valued data": partial(make_case, real=True),
    "outliers, infinities and NaN": make_outlier_case,
}


def final_kinds(conv: Conv) -> list[str]:
    """The cases that a baseline and a winner must pass, beside that of their trials."""
    _, real, outliers = CASES
    return [real] if is_integer(conv.dtype) else [real, outliers]


def _odd_values(conv: Conv, place: int) -> list[float]:
    """For the first or the second operand."""
    huge = _OUTLIER[conv.operands[place].dtype]
    if place:
        # A wgrad's gradient meets padding, and whether zeros are multiplied there is left open.
        return [huge, -huge / 3]
    # What a smooth activation makes of an infinity, or of a weight near zero, is not exact.
    infinite = [np.nan] * 2 if _is_smooth(conv) else [np.inf, -np.inf]
    pixels = conv.batch * prod(conv.output_size) * (conv.direction != "wgrad")
    rounds = min(1 + pixels // _PIXELS_PER_ROUND, _MOST_ROUNDS)
    return [infinite[0], np.nan, infinite[1], huge, -huge / 3] * rounds


def _within_rounding(
    conv: Conv,
    arguments: list[Array],
    totals: Array,
    scale: Array | float,
    largest: Callable[[Array], Array | float],
) -> Case:
    """The sums' error, relative to `scale`, is passed through the epilogue and the rounding.

    `largest` gives, of some magnitudes, the one that each element's tolerance goes by.
    """
    expected, margin = finish(conv, totals, arguments), _relative_margin(conv) * scale
    ends = [expected, *(finish(conv, totals + sign * margin, arguments) for sign in (-1, 1))]
    low, high = np.min(ends, axis=0), np.max(ends, axis=0)
    if conv.epilogue:
        # A fused multiply-add rounds once where NumPy rounds twice.
        size = np.abs(np.nan_to_num(expected, posinf=0, neginf=0))
        slack = EPSILON[conv.output_dtype] * size + 4 * EPSILON["f32"] * largest(size)
        if any(step.is_activation for step in conv.epilogue):
            slack += _ACTIVATION_ERROR * np.maximum(largest(size), 1)
            # Some have a dip, which may lie between the ends.
            slack += largest(high - low) / 2
        low, high = low - slack, high + slack
    return Case(arguments, expected, low, high)


def _largest(sizes: Array) -> float:
    return float(sizes.max(initial=0, where=np.isfinite(sizes)))


def _steps(conv: Conv) -> list[Step]:
    return [step for operand in conv.operands for step in operand.steps]


def _is_smooth(conv: Conv) -> bool:
    return any(step.is_activation for step in _steps(conv))


def _terms(conv: Conv) -> int:
    return max(conv.flops // 2 // prod(conv.operands[2].shape), 1)


def memory_needed(conv: Conv) -> int:
    """In bytes: the cases, the reference's float64 copies and the device's buffers."""
    arguments = sum(prod(shape) for shape, _ in conv.arguments)
    return 32 * arguments + (100 if _is_smooth(conv) else 64) * prod(conv.operands[2].shape)


def random_values(
    rng: np.random.Generator, shape: tuple[int, ...], dtype: str, real: bool
) -> Array:
    if real and not is_integer(dtype):
        return round_to(rng.standard_normal(shape, np.float32), dtype)
    low, high = INTEGER_RANGE["u8" if dtype == "u8" else "i8"] if real else (-3, 3)
    return round_to(rng.integers(low, high, shape, np.int32, endpoint=True), dtype)


def _relative_margin(conv: Conv) -> float:
    """Rounding errors add up like a random walk."""
    margin = 8 * EPSILON["f32"] * sqrt(_terms(conv))
    for operand in conv.operands[:2]:
        smooth = any(step.is_activation for step in operand.steps)
        if operand.dtype in EPSILON and (smooth or len(operand.steps) > 1):
            margin += EPSILON[operand.dtype] + smooth * _ACTIVATION_ERROR
    return margin
