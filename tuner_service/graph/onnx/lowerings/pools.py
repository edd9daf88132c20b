"""Pools. The padding is made first, up to the end of the last window."""

from collections.abc import Sequence
from functools import partial, reduce
from math import inf
from typing import Any

from tuner_service.problem.sizes import LONGEST, Dim, maximum, product

from .. import geometry
from ..builder import Lowering
from ..geometry import Window
from ..tensors import FLOATS, Builder, Refusal, Tensor
from .halves import in_f32
from .indexing import scattered
from .reductions import keeping_nan

Ints = Sequence[int]


def _padded(x: Tensor, windows: Sequence[Window], value: float) -> Tensor:
    pads = [0, 0, *(each.before for each in windows), 0, 0, *(each.overhang for each in windows)]
    return x.out("Pad", x, pads, value) if any(size != 0 for size in pads) else x


def _taps(out: Builder, window: Window) -> Tensor:
    """[count, taps], as places in the padded axis."""
    starts = out.arange(window.count) * window.stride
    return starts.trailed(1) + out.arange(window.taps) * window.dilation


def _inside(out: Builder, window: Window, low: Dim, high: Dim) -> Tensor:
    places = _taps(out, window) - window.before
    return (places > low - 1) & (places < high)


def _summed(x: Tensor, windows: Sequence[Window]) -> Tensor:
    x = _padded(x, windows, 0.0)
    for axis, window in enumerate(windows, 2):
        x = x.take(_taps(x.out, window), axis).reduce("Sum", [axis + 1])
    return x


def pool(
    kind: str,
    out: Builder,
    x: Tensor,
    *,
    kernel_shape: Ints,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    storage_order: int = 0,
    p: int = 2,
    count: int,
    **window: Any,
) -> list[Tensor]:
    windows = geometry.fitted(x, kernel_shape, window | {"ceil_mode": ceil_mode})
    if kind == "Lp":
        return [out("Pow", _summed(out("Pow", abs(x), float(p)), windows), 1 / p)]
    if kind == "Average":
        return [_summed(x, windows) / _counts(out, windows, count_include_pad)]
    if x.rank > 5:
        raise Refusal("more than three spatial axes are not supported")
    real = x if x.dtype in FLOATS else x.cast("f32")
    padded = _padded(real, windows, -inf)
    lists = {name: window.get(name) or None for name in ("strides", "dilations")}
    most = keeping_nan(padded, "MaxPool", kernel_shape=kernel_shape, **lists)
    most = most.reshape([*x.shape[:2], *(each.count for each in windows)])
    places = [_places(padded, most, windows, storage_order)] if count > 1 else []
    return [most.cast(x.dtype), *places]


def _counts(out: Builder, windows: Sequence[Window], with_padding: int) -> Tensor:
    counts = []
    for later, each in enumerate(reversed(windows)):
        ends = (-each.before, each.size + each.after) if with_padding else (0, each.size)
        counts.append(_inside(out, each, *ends).cast("f32").reduce("Sum", [1]).trailed(later))
    return reduce(Tensor.__mul__, counts)


def _places(padded: Tensor, most: Tensor, windows: Sequence[Window], storage_order: int) -> Tensor:
    """Of each window's first maximum, counted through the whole tensor."""
    out, rank, sizes = padded.out, len(windows), [each.size for each in windows]
    taps = range(3, 2 * rank + 2, 2)
    for axis, window in zip(taps, windows, strict=True):
        padded = padded.take(_taps(out, window), axis - 1)
    wins, place = padded.equals(most.unsqueeze(*taps)) | out("IsNaN", padded), out.tensor(0)
    for axis, each in enumerate(windows):
        later = 2 * (rank - axis - 1)
        wins = wins & _inside(out, each, 0, each.size).trailed(later)
        place = place * each.size + (_taps(out, each) - each.before).trailed(later)
    first = wins.where(place, LONGEST).reduce("Min", taps)
    if storage_order:
        digits = (
            first / product(sizes[a + 1 :]) % sizes[a] * product(sizes[:a]) for a in range(rank)
        )
        first = reduce(Tensor.__add__, digits)
    planes = out.arange(product(most.shape[:2])).reshape(most.shape[:2]).trailed(rank)
    return first + planes * product(sizes)


def global_lp(out: Builder, x: Tensor, *, p: int = 2) -> Tensor:
    return out("Pow", out("Pow", abs(x), float(p)).reduce("Sum", range(2, x.rank), 1), 1 / p)


def unpool(
    out: Builder,
    x: Tensor,
    places: Tensor,
    shape: Tensor | None = None,
    *,
    kernel_shape: Ints,
    strides: Ints = (),
    pads: Ints = (),
) -> Tensor:
    rank = len(kernel_shape)
    steps, cut = strides or [1] * rank, pads or [0] * 2 * rank
    sizes = [
        (size - 1) * steps[axis] + kernel_shape[axis] - cut[axis] - cut[rank + axis]
        for axis, size in enumerate(x.shape[2:])
    ]
    whole = [maximum(size, 0) for size in (shape.elements() if shape else [*x.shape[:2], *sizes])]
    return scattered(out.full([product(whole)], 0, x.dtype), places, x).reshape(whole)


OPS: dict[str, Lowering] = {
    **{f"{kind}Pool": in_f32(partial(pool, kind)) for kind in ("Max", "Average", "Lp")},
    "GlobalLpPool": in_f32(global_lp),
    "MaxUnpool": unpool,
}
