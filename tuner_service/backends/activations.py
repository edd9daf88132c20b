"""The smooth activations in the few f32 instructions that every generated kernel has."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from math import e, log2

from tuner_service.problem import Step
from tuner_service.problem.steps import GELU_CUBE, GELU_SLOPE

Value = str | float
"""A register, or a constant."""

LOG2_E = log2(e)
_MOST = 126.0
"""Powers of two are finite and normal this far, either way."""
_LOG2_TAIL = (-4.92511509e-4, 7.22965311e-3, -5.2220925e-2, -0.459526255, -1.15101812, -1.00000328)
"""A minimax fit to log2 of the normal distribution's tail: GELU comes out within 6e-7."""
_END_OF_TAIL = 9.0


class Arithmetic(ABC):
    """A NaN goes through every operation."""

    @abstractmethod
    def add(self, one: Value, other: Value) -> str: ...

    @abstractmethod
    def mul(self, one: Value, other: Value) -> str: ...

    @abstractmethod
    def div(self, one: Value, other: Value) -> str: ...

    @abstractmethod
    def fma(self, one: Value, other: Value, plus: Value) -> str: ...

    @abstractmethod
    def clamp(self, x: str, low: float | None, high: float | None) -> str: ...

    @abstractmethod
    def abs(self, x: str) -> str: ...

    @abstractmethod
    def exp2(self, x: str) -> str:
        """For x within 126 of zero."""

    def polynomial(self, coefficients: Sequence[float], x: str) -> str:
        """The highest power comes first."""
        total = self.fma(coefficients[0], x, coefficients[1])
        for coefficient in coefficients[2:]:
            total = self.fma(total, x, coefficient)
        return total

    def exp_of_negative(self, x: str) -> str:
        """For x of at most zero. Far below, it is tiny but not zero."""
        return self.exp2(self.clamp(self.mul(x, LOG2_E), -_MOST, None))

    def activation(self, step: Step, x: str) -> str:
        alpha = step.alpha or 0.0
        match step.op:
            case "sigmoid":
                return self._gated(1.0, self.mul(x, -LOG2_E))
            case "silu":
                return self._gated(x, self.mul(x, -LOG2_E))
            case "tanh":
                return self.add(self._gated(2.0, self.mul(x, -2 * LOG2_E)), -1.0)
            case "gelu":
                size = self.clamp(self.abs(x), None, _END_OF_TAIL)
                tail = self.exp2(self.polynomial(_LOG2_TAIL, size))
                return self.fma(self.mul(size, -1.0), tail, self.clamp(x, 0, None))
            case "gelu_tanh":
                slope = -2 * LOG2_E * GELU_SLOPE
                factor = self.fma(self.mul(x, x), slope * GELU_CUBE, slope)
                return self._gated(x, self.mul(x, factor))
            case "hardsigmoid":
                return self.clamp(self.fma(x, alpha, 0.5), 0, 1)
            case "hardswish":
                return self.mul(x, self.clamp(self.fma(x, 1 / 6, 0.5), 0, 1))
        below = self.add(self.exp_of_negative(self.clamp(x, None, 0)), -1.0)
        return self.fma(below, alpha, self.clamp(x, 0, None))

    def _gated(self, x: Value, power: str) -> str:
        """x / (1 + 2^power). A nearer bound than `_MOST` keeps the quotient from underflowing."""
        return self.div(x, self.add(self.exp2(self.clamp(power, -100, 100)), 1.0))
