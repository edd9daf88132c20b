"""From accumulators to the stored result."""

from collections.abc import Iterator, Sequence

from tuner_service.compiler.epilogue import Approximations, Value
from tuner_service.problem import Step
from tuner_service.problem.dtypes import accumulator
from tuner_service.problem.steps import ROUNDING_RANGE

from .computation import Output
from .indexing import Place, View
from .ptx import Condition, Ptx
from .values import clamp, inside, literal, load, store


def finish(
    ptx: Ptx, output: Output, place: Place, along: str, sums: Sequence[str], when: Condition
) -> None:
    """For one vector along that loop. The epilogue's tensors are the kernel's last inputs."""
    result, *views = output.views
    when, dtype = inside(ptx, result, place, when), accumulator(result.dtype)
    if dtype != output.sum_type:
        sums = [ptx.op("cvt.rn.f32.s32", item) for item in sums]
    extras = zip(ptx.pointers[-len(output.views) : -1], views, strict=True)
    sums = stepped(PtxMath(ptx, dtype), output.steps, extras, place, along, sums, when)
    store(ptx, ptx.pointers[-1], result, place, sums, when)


def stepped(
    math: "PtxMath",
    steps: Sequence[Step],
    extras: Iterator[tuple[str, View]],
    place: Place,
    along: str,
    items: Sequence[str],
    when: Condition,
) -> list[str]:
    """`extras` are the steps' tensors, each with its pointer."""
    for step in steps:
        others = [""]
        if step.tensor:
            pointer, view = next(extras)
            count = len(items) if view.offset.get(along) else 1
            others = load(math.ptx, pointer, view, place, count, when)
        items = [math.step(step, item, others[i % len(others)]) for i, item in enumerate(items)]
    return list(items)


def multiply_add(ptx: Ptx, total: str, one: str, other: str, dtype: str) -> None:
    ptx.do("fma.rn.f32" if dtype == "f32" else "mad.lo.s32", total, one, other, total)


class PtxMath(Approximations):
    def __init__(self, ptx: Ptx, dtype: str) -> None:
        self.ptx, self._dtype, self._is_float = ptx, dtype, dtype == "f32"

    def _op(self, name: str, *values: Value) -> str:
        written = (v if isinstance(v, str) else literal(v, self._dtype) for v in values)
        return self.ptx.op(name, *written)

    def add(self, one: Value, other: Value) -> str:
        return self._op("add.rn.f32" if self._is_float else "add.s32", one, other)

    def mul(self, one: Value, other: Value) -> str:
        return self._op("mul.rn.f32" if self._is_float else "mul.lo.s32", one, other)

    def div(self, one: Value, other: Value) -> str:
        return self.mul(one, self._op("rcp.approx.ftz.f32", other))

    def fma(self, one: Value, other: Value, plus: Value) -> str:
        return self._op("fma.rn.f32", one, other, plus)

    def clamp(self, x: str, low: float | None, high: float | None) -> str:
        return clamp(self.ptx, x, low, high, self._dtype)

    def abs(self, x: str) -> str:
        return self._op("abs.f32", x)

    def exp2(self, x: str) -> str:
        return self._op("ex2.approx.ftz.f32", x)

    def scale(self, x: str, factor: float) -> str:
        if self._is_float:
            return self.mul(x, factor)
        floats = PtxMath(self.ptx, "f32")
        scaled = floats.mul(self._op("cvt.rn.f32.s32", x), factor)
        return self._op("cvt.rni.s32.f32", floats.clamp(scaled, *ROUNDING_RANGE))

    def leaky_relu(self, x: str, alpha: float) -> str:
        below = "setp.lt.f32" if self._is_float else "setp.lt.s32"
        negative = self.ptx.op(below, x, literal(0, self._dtype), kind="p")
        return self._op("selp.b32", self.scale(x, alpha), x, negative)
