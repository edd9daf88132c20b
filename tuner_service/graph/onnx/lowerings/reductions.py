"""Reductions, softmax and norms."""

from collections.abc import Callable, Sequence
from functools import partial
from math import inf, nan
from typing import Any

import numpy as np

from tuner_service.problem.sizes import LONGEST, product, quotient

from .. import geometry
from ..builder import Lowering
from ..forms import unread_attribute
from ..tensors import FLOATS, MAY_DROP_NAN, Builder, Refusal, Tensor, numpy_type
from .halves import in_f32

_Reduction = Callable[[Tensor, Sequence[int], int], Tensor]


def keeping_nan(x: Tensor, op: str, *others: Any, **attributes: Any) -> Tensor:
    """A maximum or a minimum, which is NaN if any of its elements is."""
    out, attributes = x.out, attributes | {MAY_DROP_NAN: 1}
    marks = out("IsNaN", x).where(-1.0 if op == "ReduceMin" else 1.0, 0.0)
    has_none = out(op, marks, *others, **attributes).equals(0)
    return has_none.where(out(op, x, *others, **attributes), nan)


def _plain(kind: str, x: Tensor, axes: Sequence[int], keep: int) -> Tensor:
    shape = [1 if axis in axes else n for axis, n in enumerate(x.shape) if keep or axis not in axes]
    if kind == "Prod" and not x.is_static:
        return _product(x, axes).reshape(shape)
    if x.size != 0 and axes and kind in ("Max", "Min") and x.dtype in FLOATS:
        return keeping_nan(x, f"Reduce{kind}", list(axes), keepdims=keep)
    if x.size != 0:
        return x.reduce(kind, axes, keep)
    ends = (-inf, inf) if "f" in x.dtype else (0, 1) if x.dtype == "i1" else _range(x.dtype)
    return x.out.full(shape, {"Sum": 0, "Prod": 1, "Max": ends[0], "Min": ends[1]}[kind], x.dtype)


def _product(x: Tensor, axes: Sequence[int]) -> Tensor:
    for axis in reversed(axes):
        rows, ones = x, x.out.full([*x.shape[:axis], *x.shape[axis + 1 :]], 1, x.dtype)
        (x,) = x.out.loop(x.shape[axis], [ones], partial(_times_row, rows, axis))
    return x


def _times_row(rows: Tensor, axis: int, number: Tensor, sofar: Tensor) -> list[Tensor]:
    return [sofar * rows.take(number, axis)]


def _range(dtype: str) -> tuple[int, int]:
    return np.iinfo(numpy_type(dtype)).min, np.iinfo(numpy_type(dtype)).max


def _mean(x: Tensor, axes: Sequence[int], keep: int) -> Tensor:
    return x.reduce("Sum", axes, keep) / product(x.shape[axis] for axis in axes)


def _norm(x: Tensor, axes: Sequence[int], keep: int) -> Tensor:
    squares = (x * x).reduce("Sum", axes, keep)
    return x.out("Sqrt", squares if "f" in x.dtype else squares.cast("f32")).cast(x.dtype)


def _log_sum_exp(x: Tensor, axes: Sequence[int], keep: int) -> Tensor:
    most = x.reduce("Max", axes, 1)
    most = (abs(most) < inf).where(most, 0)
    logs = x.out("Log", x.out("Exp", x - most).reduce("Sum", axes, keep))
    return logs + most.reshape(logs.shape)


def reduced(
    reduction: _Reduction,
    out: Builder,
    x: Tensor,
    axes: Tensor | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Tensor:
    given = geometry.numbers(axes, "axes") or range(x.rank * (not noop_with_empty_axes))
    return reduction(x, sorted(set(map(x.axis, given))), keepdims)


def place_of(
    kind: str,
    out: Builder,
    x: Tensor,
    *,
    axis: int = 0,
    keepdims: int = 1,
    select_last_index: int = 0,
) -> Tensor:
    """A NaN wins, as it does in the maximum."""
    axis = x.axis(axis)
    wins = x.equals(x.reduce(kind, [axis], 1))
    wins = wins | out("IsNaN", x) if x.dtype in FLOATS else wins
    places = out.arange(x.shape[axis]).cast("i32").trailed(x.rank - axis - 1)
    pick, loser = ("Max", -1) if select_last_index else ("Min", LONGEST)
    return wins.where(places, loser).reduce(pick, [axis], keepdims).cast("i64")


def hardmax(out: Builder, x: Tensor, *, axis: int = -1) -> Tensor:
    places = out.arange(x.shape[axis]).trailed(x.rank - x.axis(axis) - 1)
    return out("ArgMax", x, axis=axis).equals(places).cast(x.dtype)


def log_softmax(out: Builder, x: Tensor, *, axis: int = -1) -> Tensor:
    below = x - x.reduce("Max", [axis], 1)
    # Beside the maximum's 1, the others would be lost where they are small.
    is_most = below.equals(0)
    rest = is_most.where(0, out("Exp", below)).reduce("Sum", [axis], 1)
    return below - out("Log1p", rest + (is_most.cast("f32").reduce("Sum", [axis], 1) - 1))


def over_later_axes(out: Builder, x: Tensor, *, op: str, axis: int) -> Tensor:
    """Before opset 13, a softmax takes in all axes from its own."""
    rows = x.reshape([*x.shape[: x.axis(axis)], product(x.shape[axis:])])
    return out(op, rows).reshape(x.shape)


def running_sum(
    out: Builder, x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0
) -> Tensor:
    (along,) = map(x.axis, geometry.numbers(axis, "axis"))

    def turned(y: Tensor) -> Tensor:
        return out("Slice", y, [-1], [-LONGEST], [along], [-1]) if reverse else y

    x = out("Pad", turned(x), [1, -1], None, [along]) if exclusive else turned(x)
    if x.rank <= 3:
        return turned(out("CumSum", x, along))
    rows = x.reshape([product(x.shape[:along]), x.shape[along], product(x.shape[along + 1 :])])
    return turned(out("CumSum", rows, 1).reshape(x.shape))


def top(
    out: Builder, x: Tensor, k: Tensor, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> Sequence[Tensor]:
    """A `k` that is computed takes its part of all the elements."""
    size = x.shape[x.axis(axis)]
    if k.constant is None and not isinstance(size, int):
        raise Refusal("its input k must be a constant where the axis is dynamic")
    count = [size] if k.constant is None else k.elements()
    found = out.add("TopK", [x, count], {"axis": axis, "largest": largest}, 2)
    return [each.part(axis, 0, k.elements()[0]) for each in found]


def _standardized(x: Tensor, axes: Sequence[int], epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """Also the mean, and the inverse of the deviation."""
    mean = x.reduce("Mean", axes, 1)
    off = x - mean
    deviation = x.out("Sqrt", (off * off).reduce("Mean", axes, 1) + epsilon)
    return off / deviation, mean, 1 / deviation


def layer_norm(
    out: Builder,
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
) -> list[Tensor]:
    normal, *statistics = _standardized(x.cast("f32"), range(x.axis(axis), x.rank), epsilon)
    y = normal * scale.cast("f32")
    return [(y + bias.cast("f32") if bias else y).cast(x.dtype), *statistics]


def instance_norm(
    out: Builder, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5
) -> Tensor:
    normal, _, _ = _standardized(x, range(2, x.rank), epsilon)
    return normal * scale.trailed(x.rank - 2) + bias.trailed(x.rank - 2)


def group_norm(
    out: Builder, x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5
) -> Tensor:
    """Before opset 21, its scale and bias are those of the groups."""
    groups = x.reshape([x.shape[0], num_groups, quotient(x.shape[1], num_groups), *x.shape[2:]])
    factor, term = (
        each.reshape([num_groups, quotient(each.size, num_groups)]).trailed(x.rank - 2)
        for each in (scale, bias)
    )
    normal, _, _ = _standardized(groups, range(2, groups.rank), epsilon)
    return (normal * factor + term).reshape(x.shape)


def batch_norm(
    out: Builder,
    x: Tensor,
    *statistics: Tensor,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
) -> Tensor:
    """`momentum` is for training, which is refused."""
    scale, bias, mean, variance = (each.cast("f32").trailed(x.rank - 2) for each in statistics)
    factor = scale / out("Sqrt", variance + epsilon)
    return x * factor.cast(x.dtype) + (bias - mean * factor).cast(x.dtype)


def lp_norm(out: Builder, x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    if p not in (1, 2):
        raise Refusal(unread_attribute("p", p))
    norm = x.reduce(f"L{p}", [axis], 1)
    return norm.equals(0).where(0, x / norm)


def local_response(
    out: Builder,
    x: Tensor,
    *,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    bias: float = 1.0,
) -> Tensor:
    squares = out("Pad", x * x, [(size - 1) // 2, size // 2], None, [1])
    sums = squares.take(out.arange(x.shape[1]).trailed(1) + out.arange(size), 1).reduce("Sum", [2])
    return x / out("Pow", sums * (alpha / size) + bias, beta)


_REDUCTIONS: dict[str, _Reduction] = {
    **{kind: partial(_plain, kind) for kind in ("Sum", "Prod", "Max", "Min")},
    "Mean": _mean,
    "L1": lambda x, axes, keep: abs(x).reduce("Sum", axes, keep),
    "L2": _norm,
    "SumSquare": lambda x, axes, keep: (x * x).reduce("Sum", axes, keep),
    "LogSum": lambda x, axes, keep: x.out("Log", x.reduce("Sum", axes, keep)),
    "LogSumExp": _log_sum_exp,
}
OPS: dict[str, Lowering] = {
    **{f"Reduce{kind}": in_f32(partial(reduced, each)) for kind, each in _REDUCTIONS.items()},
    "GlobalAveragePool": lambda out, x: x.reduce("Mean", range(2, x.rank), 1),
    "GlobalMaxPool": lambda out, x: x.reduce("Max", range(2, x.rank), 1),
    "ArgMax": in_f32(partial(place_of, "Max")),
    "ArgMin": in_f32(partial(place_of, "Min")),
    "Hardmax": hardmax,
    "LogSoftmax": in_f32(log_softmax),
    "tuner.OverLaterAxes": over_later_axes,
    "CumSum": running_sum,
    "TopK": top,
    "LayerNormalization": layer_norm,
    "InstanceNormalization": in_f32(instance_norm),
    "GroupNormalization": in_f32(group_norm),
    "BatchNormalization": batch_norm,
    "LpNormalization": in_f32(lp_norm),
    "LRN": in_f32(local_response),
}
