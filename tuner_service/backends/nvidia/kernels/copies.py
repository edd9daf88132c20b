"""A copy into another layout, a box at a time through shared memory, so both sides coalesce.

It also ends a split sum: it adds up the parts, first to last, and runs the epilogue.
"""

from collections.abc import Iterator
from math import gcd, prod

from .computation import PART, Output
from .epilogue import add, finish
from .indexing import (
    Array,
    Index,
    Place,
    Sizes,
    View,
    digits,
    forms_of,
    merged,
    power_of_two,
    tiles,
    vector_width,
)
from .ptx import Condition, Number, Ptx
from .values import inside, load

_THREADS = 256
_RUN = 32
"""Elements in a row on either side: a whole sector even of bytes."""
_BOX = 2048


def same_place(array: Array) -> Index:
    return {axis: {axis: 1} for axis in array.axes}


def copy_kernel(source: Array, loops: Sizes, output: Output) -> Ptx:
    """`loops` are the result's axes. The source is zero past the ends of its own."""
    parts = source.axes.get(PART, 1)
    view = source.view(same_place(source), loops | {PART: parts})
    written = merged(loops, forms_of([view, *output.views])) or {"G": 1}
    read = {name: written[name] for name in source.axes if name in written}
    box = _Box(read, written, view, output)
    ptx = Ptx(len(output.views), _THREADS)
    ptx.reserve(box.bytes)
    counts = {name: tiles(size, box.extents[name]) for name, size in written.items()}
    with ptx.task(prod(counts.values())) as workgroup:
        corner = digits(workgroup, counts)
        for place, present, slots in box.vectors(ptx, corner, read, box.read_width):
            when = inside(ptx, view, place, present)
            sums = load(ptx, ptx.pointers[0], view, place, len(slots), when)
            for part in range(1, parts):
                more = load(ptx, ptx.pointers[0], view, place | {PART: part}, len(slots), when)
                pairs = zip(sums, more, strict=True)
                sums = [add(ptx, *pair, output.sum_type) for pair in pairs]
            for slot, item in zip(slots, sums, strict=True):
                ptx.do("st.shared.b32", slot, item, when=present)
        ptx.barrier()
        for place, when, slots in box.vectors(ptx, corner, written, box.write_width):
            items = [ptx.variable(0) for _ in slots]
            for slot, item in zip(slots, items, strict=True):
                ptx.do("ld.shared.b32", item, slot, when=when)
            finish(ptx, output, place, list(written)[-1], items, when)
    return ptx


class _Box:
    def __init__(self, read: Sizes, written: Sizes, view: View, output: Output) -> None:
        self.extents = dict.fromkeys(written, 1)
        self._grow(written, _RUN, 2)
        self._grow(read, 2 * _RUN, 4)
        self._grow(read, _BOX, 1)
        self._read_loop = list(read)[-1]
        self.read_width = self._width(read, view)
        self.write_width = self._width(written, *output.views)
        # Odd pitches spread a column over the banks.
        self._pitches, pitch = {}, 1
        for name in reversed(written):
            self._pitches[name], pitch = pitch, pitch * self.extents[name] | 1
        self.bytes = 4 * pitch

    def _grow(self, loops: Sizes, wanted: int, slack: int) -> None:
        """Until it has so many elements. A loop is taken whole if that is not far too many."""
        for name, size in reversed(loops.items()):
            inner = list(loops)[list(loops).index(name) + 1 :]
            counted = set(loops) - {name} if wanted == _BOX else inner
            lacking = tiles(wanted, prod(self.extents[other] for other in counted))
            if lacking > 1:
                extent = size if size <= slack * lacking else min(power_of_two(lacking), size)
                self.extents[name] = max(self.extents[name], extent)

    def _width(self, loops: Sizes, *views: View) -> int:
        name = list(loops)[-1]
        return gcd(vector_width({name: loops[name]}, *_on(views, loops)), self.extents[name])

    def vectors(
        self, ptx: Ptx, corner: Place, loops: Sizes, width: int
    ) -> Iterator[tuple[Place, Condition, list[str]]]:
        """Each of a thread's turns: where it is, whether that exists, and its shared addresses."""
        extents, along = {name: self.extents[name] for name in loops}, list(loops)[-1]
        count = prod(extents.values()) // width
        for turn in ptx.repeat(tiles(count, _THREADS)):
            position = ptx.thread + turn * _THREADS
            when = ptx.below(position, count) if count % _THREADS else None
            local = digits(position * width, extents)
            place = {name: corner[name] * extents[name] + at for name, at in local.items()}
            for name, size in loops.items():
                when = ptx.below(place[name], size, when) if size % extents[name] else when
            first = sum((self._slot(name, at) for name, at in local.items()), 0)
            yield place, when, [ptx.in_shared(first + self._slot(along, i)) for i in range(width)]

    def _slot(self, name: str, at: Number) -> Number:
        """A vector that was read is spread out, so that its neighbours lie close."""
        width = self.read_width if name == self._read_loop else 1
        return (at % width * (self.extents[name] // width) + at // width) * 4 * self._pitches[name]


def _on(views: tuple[View, ...], loops: Sizes) -> list[View]:
    """Without the loops that were merged into others."""

    def kept(form: dict[str, int]) -> dict[str, int]:
        return {name: c for name, c in form.items() if name in (*loops, PART)}

    return [View(v.dtype, kept(v.offset), tuple((kept(f), n) for f, n in v.bounds)) for v in views]
