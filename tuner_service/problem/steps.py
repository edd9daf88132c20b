"""Elementwise ops fused before or after a convolution. The API calls them steps."""

from dataclasses import asdict, dataclass
from math import pi
from typing import Any, Literal, get_args

from tuner_service.errors import ProblemError

from .dtypes import INTEGER_RANGE

Activation = Literal[
    "sigmoid", "silu", "tanh", "gelu", "gelu_tanh", "hardsigmoid", "hardswish", "elu"
]
"""For floats alone. Their results are not exact, even from whole numbers."""
Quantization = Literal["zero_point", "integer_bias", "quantize"]
"""Their values are arguments, so that layers of one shape share a key."""
StepOp = Literal[
    "bias",
    "scale",
    "gate",
    "relu",
    "leaky_relu",
    "prelu",
    "clamp",
    "residual",
    Activation,
    Quantization,
]

GELU_SLOPE, GELU_CUBE = (2 / pi) ** 0.5, 0.044715
"""`gelu_tanh` is x/2 * (1 + tanh(slope * (x + cube * x^3)))."""

ROUNDING_RANGE = (-(2**31), 2**31 - 128)
"""The f32 values that fit an i32."""

_NEED_ALPHA = ("leaky_relu", "hardsigmoid", "elu")
_PARAMETERS = {"scale": {"value"}, "clamp": {"min", "max"}} | {op: {"alpha"} for op in _NEED_ALPHA}
_F32_MAX = 3.4028234e38


@dataclass(frozen=True)
class Step:
    op: StepOp
    value: float | None = None
    alpha: float | None = None
    min: float | None = None
    max: float | None = None

    @property
    def tensor(self) -> Literal["single", "channel", "image", "full"] | None:
        """Its extra argument: one value, or one for each channel, image's channel or element."""
        if self.op in ("bias", "integer_bias", "prelu") or self == Step("scale"):
            return "channel"
        if self.op == "gate":
            return "image"
        if self.op in ("zero_point", "quantize"):
            return "single"
        return "full" if self.op == "residual" else None

    @property
    def is_activation(self) -> bool:
        return self.op in get_args(Activation)

    @property
    def is_quantization(self) -> bool:
        return self.op in get_args(Quantization)

    @property
    def parameters(self) -> dict[str, float]:
        # Adding 0.0 makes 1 and 1.0, and 0.0 and -0.0, one key.
        return {k: v + 0.0 for k, v in asdict(self).items() if k != "op" and v is not None}

    @property
    def bounds(self) -> tuple[float | None, float | None]:
        """Of a relu or a clamp."""
        return (0, None) if self.op == "relu" else (self.min, self.max)

    def to_json(self) -> str | dict[str, Any]:
        return {"op": self.op, **self.parameters} if self.parameters else self.op

    def check(self, field: str, dtype: str) -> None:
        for name, value in self.parameters.items():
            if name not in _PARAMETERS.get(self.op, ()):
                raise ProblemError(field, f"{self.op} takes no {name}")
            if not abs(value) <= _F32_MAX:
                raise ProblemError(field, f"{name} must be a finite f32, not {value}")
        if self.op in _NEED_ALPHA and self.alpha is None:
            raise ProblemError(field, f"{self.op} needs alpha")
        if (self.is_activation or self.op in ("gate", "prelu")) and dtype in INTEGER_RANGE:
            raise ProblemError(field, f"{self.op} needs a float type, not {dtype}")
        if self.op == "clamp":
            self._check_bounds(field, dtype)

    def _check_bounds(self, field: str, dtype: str) -> None:
        if not self.parameters:
            raise ProblemError(field, "clamp needs min, max or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ProblemError(field, f"clamp's min {self.min:g} is above its max {self.max:g}")
        if dtype in INTEGER_RANGE:
            low, high = INTEGER_RANGE["i32"]
            if not all(v.is_integer() and low <= v <= high for v in self.parameters.values()):
                raise ProblemError(field, f"a clamp on {dtype} needs whole bounds that fit i32")
