"""A problem's elementwise ops as a `linalg.generic`, computed in f32 or i32."""

from collections.abc import Iterator

from tuner_service.problem import Operand, Step
from tuner_service.problem.dtypes import INTEGER_RANGE, accumulator, is_integer
from tuner_service.problem.steps import ROUNDING_RANGE

from ..epilogue import Arithmetic, Value
from ..text import Writer, arithmetic, signless, widening
from .tensors import Axes, Tensor, TensorWriter

_LARGEST_EXPONENT = 85
"""Far beyond, exp overflows, and some devices divide by infinity wrongly."""


def apply_steps(
    out: TensorWriter, operand: Operand, source: Tensor, extras: Iterator[Tensor]
) -> Tensor:
    """Takes the ops' tensors from `extras`, and returns a tensor of the operand's type."""
    if not operand.steps and source.dtype == operand.dtype:
        return source
    inputs: list[tuple[Tensor, Axes]] = [(source, range(len(operand.shape)))]
    for step in operand.steps:
        if step.tensor:
            axes = operand.step_axes(step)
            inputs.append((out.reshape(next(extras), [operand.shape[a] for a in axes]), axes))
    wide, biased = operand.computed_in, operand.has("integer_bias")

    def body(item: str, *rest: str) -> str:
        others = iter(rest)
        if biased:
            item = out.op(f"arith.addi {item}, {next(others)} : i32")
        item = convert(out, item, source.dtype, wide)
        for step in operand.steps[biased:]:
            given = operand.step_dtype(step)
            other = convert(out, next(others), given, wide) if step.tensor else ""
            if step.op == "quantize":
                item = quantize(out, item, other, operand.dtype)
            else:
                item = ScalarMath(out, wide).step(step, item, other)
        return convert(out, item, wide, operand.dtype)

    return out.map(inputs, out.empty(operand.shape, operand.dtype), body)


def quantize(out: Writer, item: str, zero: str, dtype: str) -> str:
    """In f32, as are `item` and `zero`: a whole number that `dtype` holds."""
    moved = out.op(f"arith.addf {out.op(f'math.roundeven {item} : f32')}, {zero} : f32")
    return ScalarMath(out).clamp(moved, *INTEGER_RANGE[dtype])


class ScalarMath(Arithmetic):
    """In the `arith` and `math` dialects, as a front end would write it."""

    def __init__(self, out: Writer, dtype: str = "f32") -> None:
        self._out, self._dtype = out, dtype

    def op(self, name: str, *values: Value) -> str:
        names = (v if isinstance(v, str) else self._out.constant(v, self._dtype) for v in values)
        return self._out.op(f"{name} {', '.join(names)} : {self._dtype}")

    def step(self, step: Step, x: str, other: str = "") -> str:
        result = super().step(step, x, other)
        if is_integer(self._dtype) or not (
            step.is_activation or step.op in ("relu", "prelu", "clamp")
        ):
            return result
        # On AMD GPUs, IREE lowers `arith.maximumf` to an instruction that drops NaN.
        return self.op("arith.select", self.op("arith.cmpf uno,", x, x), x, result)

    def add(self, one: Value, other: Value) -> str:
        return self.op(arithmetic("add", self._dtype), one, other)

    def mul(self, one: Value, other: Value) -> str:
        return self.op(arithmetic("mul", self._dtype), one, other)

    def fma(self, one: Value, other: Value, plus: Value) -> str:
        return self.add(self.mul(one, other), plus)

    def clamp(self, x: str, low: float | None, high: float | None) -> str:
        names = ("maxsi", "minsi") if is_integer(self._dtype) else ("maximumf", "minimumf")
        for name, bound in zip(names, (low, high), strict=True):
            if bound is not None:
                x = self.op(f"arith.{name}", x, bound)
        return x

    def scale(self, x: str, factor: float) -> str:
        floats = ScalarMath(self._out)
        scaled = floats.mul(convert(self._out, x, self._dtype, "f32"), factor)
        if not is_integer(self._dtype):
            return scaled
        rounded = floats.clamp(floats.op("math.roundeven", scaled), *ROUNDING_RANGE)
        return self._out.op(f"arith.fptosi {rounded} : f32 to {self._dtype}")

    def leaky_relu(self, x: str, alpha: float) -> str:
        below = "arith.cmpi slt," if is_integer(self._dtype) else "arith.cmpf olt,"
        return self.op("arith.select", self.op(below, x, 0), self.scale(x, alpha), x)

    def gated(self, x: Value, power: str) -> str:
        exponential = self.op("math.exp", self.clamp(power, None, _LARGEST_EXPONENT))
        gate = self.op("arith.divf", 1, self.add(exponential, 1))
        closed = self.op("arith.cmpf ogt,", power, _LARGEST_EXPONENT)
        gate = self.op("arith.select", closed, 0, gate)
        return gate if x == 1 else self.mul(x, gate)

    def exp_of_negative(self, x: str) -> str:
        return self.op("math.exp", x)

    def tanh(self, x: str) -> str:
        return self.op("math.tanh", x)

    def gelu(self, x: str) -> str:
        return self.mul(self.mul(x, 0.5), self.add(self.op("math.erf", self.mul(x, 0.5**0.5)), 1))


def convert(out: Writer, item: str, source: str, target: str) -> str:
    """A float that becomes an integer must be one of that type's values already."""
    if source == target:
        return item
    if is_integer(source) and not is_integer(target):
        name = "arith.uitofp" if source == "u8" else "arith.sitofp"
    elif is_integer(target) and not is_integer(source):
        item, source, name = out.op(f"arith.fptosi {item} : {source} to i32"), "i32", "arith.trunci"
    elif target == accumulator(target):
        name = widening(source)
    elif is_integer(target):
        item, name = ScalarMath(out, source).clamp(item, *INTEGER_RANGE[target]), "arith.trunci"
    else:
        name = "arith.truncf"
    return out.op(f"{name} {item} : {signless(source)} to {signless(target)}")
