"""Elementwise steps, computed in f32 or i32. `problem.reference` does the same in NumPy."""

from collections.abc import Iterator

from tuner_service.problem import Operand, Step
from tuner_service.problem.dtypes import INTEGER_RANGE, accumulator, is_integer
from tuner_service.problem.steps import ROUNDING_RANGE

from ..text import Writer, arithmetic, widening
from .activations import activation
from .tensors import Axes, Tensor, TensorWriter


def apply_steps(
    out: TensorWriter, operand: Operand, source: Tensor, extras: Iterator[Tensor]
) -> Tensor:
    """Takes the steps' tensors from `extras`, and returns a tensor of the operand's type."""
    if not operand.steps and source.dtype == operand.dtype:
        return source
    every_axis = range(len(operand.shape))
    inputs: list[tuple[Tensor, Axes]] = [(source, every_axis)]
    for step in operand.steps:
        if step.tensor:
            axes = every_axis if step.tensor == "full" else operand.channel_axes
            inputs.append((out.reshape(next(extras), [operand.shape[a] for a in axes]), axes))
    wide = accumulator(operand.dtype)

    def body(item: str, *rest: str) -> str:
        item, others = _convert(out, item, source.dtype, wide), iter(rest)
        for step in operand.steps:
            other = _convert(out, next(others), operand.dtype, wide) if step.tensor else ""
            item = _step(out, step, item, other, wide)
        return _convert(out, item, wide, operand.dtype)

    return out.map(inputs, out.empty(operand.shape, operand.dtype), body)


def _step(out: Writer, step: Step, item: str, other: str, dtype: str) -> str:
    if other:
        name = "mul" if step.op == "scale" else "add"
        return out.op(f"{arithmetic(name, dtype)} {item}, {other} : {dtype}")
    if step.is_activation:
        return activation(out, step, item)
    if step.value is not None:
        return _scale(out, item, step.value, dtype)
    if step.alpha is not None:
        below = "cmpi slt" if is_integer(dtype) else "cmpf olt"
        negative = out.op(f"arith.{below}, {item}, {out.constant(0, dtype)} : {dtype}")
        scaled = _scale(out, item, step.alpha, dtype)
        return out.op(f"arith.select {negative}, {scaled}, {item} : {dtype}")
    return _clamp(out, item, *step.bounds, dtype)


def _scale(out: Writer, item: str, factor: float, dtype: str) -> str:
    real = _convert(out, item, dtype, "f32")
    scaled = out.op(f"arith.mulf {real}, {out.constant(factor, 'f32')} : f32")
    if dtype == "f32":
        return scaled
    rounded = _clamp(out, out.op(f"math.roundeven {scaled} : f32"), *ROUNDING_RANGE, "f32")
    return out.op(f"arith.fptosi {rounded} : f32 to {dtype}")


def _clamp(out: Writer, item: str, low: float | None, high: float | None, dtype: str) -> str:
    names = ("maxsi", "minsi") if is_integer(dtype) else ("maximumf", "minimumf")
    for name, bound in zip(names, (low, high), strict=True):
        if bound is not None:
            item = out.op(f"arith.{name} {item}, {out.constant(bound, dtype)} : {dtype}")
    return item


def _convert(out: Writer, item: str, source: str, target: str) -> str:
    if source == target:
        return item
    if is_integer(source) and not is_integer(target):
        name = "arith.sitofp"
    elif target == accumulator(target):
        name = widening(source)
    elif is_integer(target):
        item, name = _clamp(out, item, *INTEGER_RANGE[target], source), "arith.trunci"
    else:
        name = "arith.truncf"
    return out.op(f"{name} {item} : {source} to {target}")
