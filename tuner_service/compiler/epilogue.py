"""What each elementwise op of a problem computes, over any target's arithmetic.

The reference in `problem/` is written apart from this, so that it can check it.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from math import e, log2

from tuner_service.problem import Step
from tuner_service.problem.steps import GELU_CUBE, GELU_SLOPE

Value = str | float
"""A register, or a constant."""

LOG2_E = log2(e)
UNDERFLOW, _OVERFLOW = -127.0, 128.0
"""The powers of two that are exactly zero and infinite."""
_LOG2_TAILS = (-4.92511509e-4, 7.22965311e-3, -5.2220925e-2, -0.459526255, -1.15101812, -3.28e-6)
"""A minimax fit to log2 of both tails of the normal distribution: GELU comes out within 6e-7."""
_END_OF_TAIL = 9.0
_TANH_ABOVE = (1.32429022e-8, 2.05341192e-5, 3.4912919e-3, 0.133775009, 1.0)
_TANH_BELOW = (7.73248027e-7, 3.27842351e-4, 2.58609197e-2, 0.467108212, 1.0)
"""A minimax fit to tanh(x) / x, in x squared. It is within 3e-7 of the value, also near zero."""
_END_OF_TANH = 10.0


class Arithmetic(ABC):
    """On scalars or vectors of f32, or of i32 without activations. NaN must propagate."""

    log_e = 1.0
    """The logarithm of e in the base of `gated`."""

    @abstractmethod
    def add(self, one: Value, other: Value) -> str: ...

    @abstractmethod
    def mul(self, one: Value, other: Value) -> str: ...

    @abstractmethod
    def fma(self, one: Value, other: Value, plus: Value) -> str: ...

    @abstractmethod
    def clamp(self, x: str, low: float | None, high: float | None) -> str: ...

    @abstractmethod
    def leaky_relu(self, x: str, alpha: float) -> str: ...

    @abstractmethod
    def gated(self, x: Value, power: str) -> str:
        """x / (1 + base^power). The gate must close fully, since x may be huge."""

    @abstractmethod
    def exp_of_negative(self, x: str) -> str: ...

    @abstractmethod
    def tanh(self, x: str) -> str: ...

    @abstractmethod
    def gelu(self, x: str) -> str: ...

    def scale(self, x: str, factor: float) -> str:
        """An integer is multiplied in f32, and then rounded and saturated."""
        return self.mul(x, factor)

    def step(self, step: Step, x: str, other: str = "") -> str:
        """Any but a quantization op. `other` is from the op's tensor, if it has one."""
        if step.op == "prelu":
            return self.fma(self.clamp(x, None, 0), other, self.clamp(x, 0, None))
        if step.tensor:
            return self.mul(x, other) if step.op in ("scale", "gate") else self.add(x, other)
        if step.is_activation:
            return self.activation(step, x)
        if step.value is not None:
            return self.scale(x, step.value)
        return self.clamp(x, *step.bounds) if step.alpha is None else self.leaky_relu(x, step.alpha)

    def activation(self, step: Step, x: str) -> str:
        alpha = step.alpha or 0.0
        match step.op:
            case "sigmoid":
                return self.gated(1.0, self.mul(x, -self.log_e))
            case "silu":
                return self.gated(x, self.mul(x, -self.log_e))
            case "tanh":
                return self.tanh(x)
            case "gelu":
                return self.gelu(x)
            case "gelu_tanh":
                slope = -2 * self.log_e * GELU_SLOPE
                factor = self.fma(self.mul(x, x), slope * GELU_CUBE, slope)
                return self.gated(x, self.mul(x, factor))
            case "hardsigmoid":
                return self.clamp(self.fma(x, alpha, 0.5), 0, 1)
            case "hardswish":
                return self.mul(x, self.clamp(self.fma(x, 1 / 6, 0.5), 0, 1))
        below = self.add(self.exp_of_negative(self.clamp(x, None, 0)), -1.0)
        return self.fma(below, alpha, self.clamp(x, 0, None))


class Approximations(Arithmetic):
    """For a target without a math library: the transcendental functions, from `exp2`."""

    log_e = LOG2_E

    @abstractmethod
    def div(self, one: Value, other: Value) -> str: ...

    @abstractmethod
    def abs(self, x: str) -> str: ...

    @abstractmethod
    def exp2(self, x: str) -> str:
        """For x from -127 to 128."""

    def polynomial(self, coefficients: Sequence[float], x: str) -> str:
        """The highest power comes first."""
        total = self.fma(coefficients[0], x, coefficients[1])
        for coefficient in coefficients[2:]:
            total = self.fma(total, x, coefficient)
        return total

    def gated(self, x: Value, power: str) -> str:
        return self.div(x, self.add(self.exp2(self.clamp(power, UNDERFLOW, _OVERFLOW)), 1.0))

    def exp_of_negative(self, x: str) -> str:
        return self.exp2(self.clamp(self.mul(x, LOG2_E), UNDERFLOW, None))

    def tanh(self, x: str) -> str:
        x = self.clamp(x, -_END_OF_TANH, _END_OF_TANH)
        square = self.mul(x, x)
        above = self.mul(x, self.polynomial(_TANH_ABOVE, square))
        return self.clamp(self.div(above, self.polynomial(_TANH_BELOW, square)), -1, 1)

    def gelu(self, x: str) -> str:
        size = self.abs(x)
        near = self.clamp(size, None, _END_OF_TAIL)
        tails = self.exp2(self.polynomial(_LOG2_TAILS, near))
        # As in the definition, -inf gives NaN.
        return self.mul(self.fma(self.mul(near, -1.0), tails, self.add(x, size)), 0.5)
