"""From sums in registers to the stored result. `compiler.emit.steps` says the same in MLIR."""

from collections.abc import Sequence

from tuner_service.problem import Step
from tuner_service.problem.dtypes import accumulator
from tuner_service.problem.steps import ROUNDING_RANGE

from ...activations import Arithmetic, Value
from .computation import Output
from .indexing import Place
from .ptx import Condition, Ptx
from .values import clamp, inside, literal, load, store


def finish(
    ptx: Ptx, output: Output, place: Place, along: str, sums: Sequence[str], when: Condition
) -> None:
    """For one vector along that loop. The steps' tensors are the kernel's last inputs."""
    result, *views = output.views
    extras = zip(ptx.pointers[-len(output.views) : -1], views, strict=True)
    when, dtype = inside(ptx, result, place, when), accumulator(result.dtype)
    if dtype != output.sum_type:
        sums = [ptx.op("cvt.rn.f32.s32", item) for item in sums]
    for step in output.steps:
        if step.tensor:
            pointer, view = next(extras)
            count = len(sums) if view.offset.get(along) else 1
            others = load(ptx, pointer, view, place, count, when)
            name = _BINARY["mul" if step.op == "scale" else "add", dtype]
            sums = [ptx.op(name, item, others[i % count]) for i, item in enumerate(sums)]
        else:
            sums = [_step(ptx, step, item, dtype) for item in sums]
    store(ptx, ptx.pointers[-1], result, place, sums, when)


_BINARY = {
    ("add", "f32"): "add.rn.f32",
    ("mul", "f32"): "mul.rn.f32",
    ("add", "i32"): "add.s32",
    ("mul", "i32"): "mul.lo.s32",
}


def add(ptx: Ptx, one: str, other: str, dtype: str) -> str:
    return ptx.op(_BINARY["add", dtype], one, other)


def multiply_add(ptx: Ptx, total: str, one: str, other: str, dtype: str) -> None:
    ptx.do("fma.rn.f32" if dtype == "f32" else "mad.lo.s32", total, one, other, total)


def _step(ptx: Ptx, step: Step, item: str, dtype: str) -> str:
    if step.is_activation:
        return _Floats(ptx).activation(step, item)
    if step.value is not None:
        return _scale(ptx, item, step.value, dtype)
    if step.alpha is not None:
        negative = ptx.op(f"setp.lt.{dtype.replace('i', 's')}", item, literal(0, dtype), kind="p")
        return ptx.op("selp.b32", _scale(ptx, item, step.alpha, dtype), item, negative)
    return clamp(ptx, item, *step.bounds, dtype)


def _scale(ptx: Ptx, item: str, factor: float, dtype: str) -> str:
    if dtype == "f32":
        return ptx.op("mul.rn.f32", item, literal(factor, dtype))
    scaled = _scale(ptx, ptx.op("cvt.rn.f32.s32", item), factor, "f32")
    return ptx.op("cvt.rni.s32.f32", clamp(ptx, scaled, *ROUNDING_RANGE, "f32"))


class _Floats(Arithmetic):
    def __init__(self, ptx: Ptx) -> None:
        self._ptx = ptx

    def _op(self, name: str, *values: Value) -> str:
        written = (v if isinstance(v, str) else literal(v, "f32") for v in values)
        return self._ptx.op(f"{name}.f32", *written)

    def add(self, one: Value, other: Value) -> str:
        return self._op("add.rn", one, other)

    def mul(self, one: Value, other: Value) -> str:
        return self._op("mul.rn", one, other)

    def div(self, one: Value, other: Value) -> str:
        return self.mul(one, self._op("rcp.approx.ftz", other))

    def fma(self, one: Value, other: Value, plus: Value) -> str:
        return self._op("fma.rn", one, other, plus)

    def clamp(self, x: str, low: float | None, high: float | None) -> str:
        return clamp(self._ptx, x, low, high, "f32")

    def abs(self, x: str) -> str:
        return self._op("abs", x)

    def exp2(self, x: str) -> str:
        return self._op("ex2.approx.ftz", x)
