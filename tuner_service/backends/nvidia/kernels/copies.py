"""A copy into another layout, a tile at a time through shared memory, so both sides coalesce.

It also finishes split-K: it adds up the parts, first to last, and runs the epilogue.
"""

from collections.abc import Iterator
from math import gcd, prod

from tuner_service.problem.sizes import divisor_of, nominal

from .computation import PART, Output
from .epilogue import PtxMath, finish
from .indexing import (
    Array,
    Place,
    Sizes,
    digits,
    forms_of,
    merged,
    power_of_two,
    same_place,
    tiles,
    vector_width,
)
from .ptx import Condition, Number, PtxKernel
from .values import inside, load

_THREADS = 256
_RUN = 32
"""Elements in a row on either side: a whole sector even of bytes."""
_BOX = 2048
_LARGE_BOX = 8192
_BOX_OF_PARTS = 1024
"""Smaller for split-K, since a thread has many parts to read."""


def copy_kernel(source: Array, loops: Sizes, output: Output) -> PtxKernel:
    """`loops` are the result's axes. The source is zero past the ends of its own."""
    ptx = PtxKernel(len(output.views), _THREADS)
    with ptx.if_unaligned():
        _Copy(ptx, source, loops, output, vectors=False).write()
    _Copy(ptx, source, loops, output, vectors=True).write()
    return ptx


class _Copy:
    def __init__(
        self, ptx: PtxKernel, source: Array, loops: Sizes, output: Output, *, vectors: bool
    ) -> None:
        self._ptx, self._output, self._parts = ptx, output, source.axes.get(PART, 1)
        self._view = view = source.view(same_place(source), loops | {PART: self._parts})
        self._written = written = merged(loops, forms_of([view, *output.views])) or {"G": 1}
        self._read = read = {name: written[name] for name in source.axes if name in written}
        self._box = box = _box(read, written, _BOX if self._parts == 1 else _BOX_OF_PARTS)
        self._read_width = self._write_width = 1
        if vectors:
            # Over the loops as they were before the merge, since the views still name them all.
            order = {name: loops[name] for name in source.axes if name != PART}
            self._read_width = self._fitted(vector_width(order, view), read)
            self._write_width = self._fitted(vector_width(loops, *output.views), written)
        # Odd pitches spread a column over the banks.
        self._pitches, pitch = {}, 1
        for name in reversed(written):
            self._pitches[name], pitch = pitch, pitch * box[name] | 1
        self._direct = list(read) == list(written) and self._read_width >= min(self._write_width, 4)
        ptx.reserve(0 if self._direct else 4 * pitch)

    def write(self) -> None:
        ptx = self._ptx
        counts = {name: tiles(size, self._box[name]) for name, size in self._written.items()}
        with ptx.task(prod(counts.values())) as workgroup:
            corner = digits(workgroup, counts)
            if self._direct:
                self._write_directly(corner)
                return
            for place, when, slots in self._turns(corner, self._read, self._read_width):
                for slot, item in zip(slots, self._sums(place, len(slots), when), strict=True):
                    ptx.do("st.shared.b32", slot, item, when=when)
            ptx.barrier()
            for place, when, slots in self._turns(corner, self._written, self._write_width):
                items = [ptx.variable(0) for _ in slots]
                for slot, item in zip(slots, items, strict=True):
                    ptx.do("ld.shared.b32", item, slot, when=when)
                finish(ptx, self._output, place, list(self._written)[-1], items, when)

    def _write_directly(self, corner: Place) -> None:
        """Where both sides have one order, as in most of split-K, no shared memory is needed."""
        width, along = min(self._read_width, self._write_width), list(self._written)[-1]
        for place, when, _ in self._turns(corner, self._written, width):
            finish(self._ptx, self._output, place, along, self._sums(place, width, when), when)

    def _sums(self, place: Place, width: int, when: Condition) -> list[str]:
        ptx, view = self._ptx, self._view
        when = inside(ptx, view, place, when)
        sums = [ptx.variable(item) for item in load(ptx, ptx.pointers[0], view, place, width, when)]
        for part in ptx.repeat(self._parts - 1, 8):
            more = load(ptx, ptx.pointers[0], view, place | {PART: part + 1}, width, when)
            for total, item in zip(sums, more, strict=True):
                ptx.do("mov.b32", total, PtxMath(ptx, self._output.sum_type).add(total, item))
        return sums

    def _fitted(self, width: int, loops: Sizes) -> int:
        name = list(loops)[-1]
        return gcd(width, divisor_of(loops[name]), self._box[name])

    def _turns(
        self, corner: Place, loops: Sizes, width: int
    ) -> Iterator[tuple[Place, Condition, list[str]]]:
        """Each of a thread's vectors: where it is, whether it exists, and its shared addresses."""
        ptx, box, along = self._ptx, {name: self._box[name] for name in loops}, list(loops)[-1]
        count = prod(box.values()) // width
        for turn in ptx.repeat(tiles(count, _THREADS), 4 if self._read_width > 1 else 2):
            position = ptx.thread + turn * _THREADS
            when = ptx.below(position, count) if count % _THREADS else None
            local = digits(position * width, box)
            place = {name: corner[name] * box[name] + at for name, at in local.items()}
            for name, size in loops.items():
                when = ptx.below(place[name], size, when) if size % box[name] else when
            first = sum((self._slot(name, at) for name, at in local.items()), 0)
            yield place, when, [ptx.in_shared(first + self._slot(along, i)) for i in range(width)]

    def _slot(self, name: str, at: Number) -> Number:
        """A loaded vector is scattered, so that neighbouring threads use neighbouring banks."""
        width = self._read_width if name == list(self._read)[-1] else 1
        return (at % width * (self._box[name] // width) + at // width) * 4 * self._pitches[name]


def _box(read: Sizes, written: Sizes, wanted: int) -> Sizes:
    """A tile with long contiguous runs on both sides. Short loops are taken whole."""
    box = dict.fromkeys(written, 1)

    def grow(name: str, lacking: int, slack: int) -> None:
        size = nominal(written[name], _LARGE_BOX)
        whole = size <= slack * lacking and prod((box | {name: size}).values()) <= _LARGE_BOX
        if lacking > 1:
            box[name] = max(box[name], size if whole else min(power_of_two(lacking), size))

    for loops, run, slack in ((written, _RUN, 2), (read, 2 * _RUN, 4)):
        for name in reversed(loops):
            grow(name, run, slack)
            run = tiles(run, box[name])
    for name in reversed(read):
        grow(name, tiles(wanted * box[name], prod(box.values())), 1)
    return box
