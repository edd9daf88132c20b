"""Affine indexing of tensors from a loop nest."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import gcd, prod

from tuner_service.graph.graph import Rows, Value
from tuner_service.problem.dtypes import BYTES
from tuner_service.problem.sizes import divisor_of, is_natural

from .ptx import VECTOR_BYTES, Number

ONE = ""
Form = dict[str, int]
"""A linear function: a coefficient for each loop, and the constant under `ONE`."""
Index = dict[str, Form]
"""For each axis of an array."""
Sizes = dict[str, int]
"""Sizes of loops or axes, the outermost first."""
Place = dict[str, Number]
"""Indices for some of the loops."""


@dataclass(frozen=True)
class View:
    dtype: str
    offset: Form
    """In elements."""
    bounds: tuple[tuple[Form, int], ...]
    """The indices that can leave their axis, each with its size."""

    @property
    def item_bytes(self) -> int:
        return BYTES[self.dtype]

    @property
    def lanes(self) -> int:
        return VECTOR_BYTES // self.item_bytes

    @property
    def forms(self) -> list[Form]:
        return [self.offset, *(form for form, _ in self.bounds)]


@dataclass(frozen=True)
class Array:
    axes: Sizes
    dtype: str
    rows: Rows | None = None
    """Where it lies in a wider tensor."""

    @property
    def size(self) -> int:
        return prod(self.axes.values())

    @property
    def bytes(self) -> int:
        return self.size * BYTES[self.dtype]

    def view(self, index: Index, loops: Sizes) -> View:
        held = Value(tuple(self.axes.values()), self.dtype, rows=self.rows)
        offset: Form = {ONE: held.offset} if held.offset else {}
        bounds = []
        for (axis, size), stride in zip(self.axes.items(), held.strides, strict=True):
            form = {name: c for name, c in index[axis].items() if loops.get(name) != 1}
            offset = combined((offset, 1), (form, stride))
            least, most = extremes(form, loops)
            if not (is_natural(least) and is_natural(size - 1 - most)):
                bounds.append((form, size))
        return View(self.dtype, offset, tuple(bounds))

    def ending_in(self, axis: str, multiple: int = 1) -> "Array":
        others = {name: size for name, size in self.axes.items() if name != axis}
        return Array(others | {axis: tiles(self.axes[axis], multiple) * multiple}, self.dtype)


def same_place(array: Array) -> Index:
    return {axis: {axis: 1} for axis in array.axes}


def tiles(size: int, tile: int) -> int:
    return -(-size // tile)


def power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


def combined(*terms: tuple[Form, int]) -> Form:
    total: Form = {}
    for form, factor in terms:
        for name, coefficient in form.items():
            total[name] = total.get(name, 0) + coefficient * factor
    return total


def extremes(form: Form, loops: Sizes) -> tuple[int, int]:
    ends = {True: form.get(ONE, 0), False: form.get(ONE, 0)}
    for name, c in form.items():
        ends[is_natural(c)] += c * (loops[name] - 1) if name != ONE else 0
    return ends[False], ends[True]


def value(form: Form, place: Mapping[str, Number]) -> Number:
    """Evaluates a form. Missing loops count as zero, and so does the constant without `ONE`."""
    return sum((at * form.get(name, 0) for name, at in place.items()), 0)


def digits(position: Number, loops: Sizes) -> Place:
    """Delinearizes an index. The outermost loop takes all that is left."""
    place: Place = {}
    for name, size in reversed(list(loops.items())[1:]):
        place[name], position = position % size, position // size
    return dict.fromkeys(list(loops)[:1], position) | place


def _runs(loops: Sizes, forms: Sequence[Form]) -> list[list[str]]:
    runs: list[list[str]] = []
    for name, size in loops.items():
        if size == 1:
            continue
        if not runs or any(f.get(runs[-1][-1], 0) != size * f.get(name, 0) for f in forms):
            runs.append([])
        runs[-1].append(name)
    return runs


def merged(loops: Sizes, forms: Sequence[Form]) -> Sizes:
    """Collapses adjacent loops that are contiguous in all forms. The inner one gives the name."""
    return {run[-1]: prod(loops[name] for name in run) for run in _runs(loops, forms)}


def forms_of(views: Iterable[View]) -> list[Form]:
    return [form for view in views for form in view.forms]


def run_length(loops: Sizes, view: View) -> int:
    """How many consecutive iterations are contiguous in memory."""
    inner = list(merged(loops, [view.offset]).items())[-1:]
    return next((size for name, size in inner if view.offset.get(name) == 1), 1)


def vector_width(loops: Sizes, view: View, *others: View) -> int:
    """Elements that one aligned access can cover. The other views may be broadcast instead."""
    runs = _runs(loops, forms_of([view, *others]))
    if not runs or view.offset.get(runs[-1][-1]) != 1:
        return 1
    width = gcd(view.lanes, divisor_of(prod(loops[name] for name in runs[-1])))
    for each in (view, *others):
        for form, size in ((each.offset, 0), *each.bounds):
            if step := form.get(runs[-1][-1], 0):
                rest = (c for name, c in form.items() if name not in runs[-1])
                width = gcd(width, *map(divisor_of, (size, *rest))) if step == 1 else 1
    return width
