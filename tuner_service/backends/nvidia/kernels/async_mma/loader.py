"""Loads one operand from global memory, through a swizzled tile, into MMA fragments."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from math import prod

from tuner_service.problem import Step

from ..epilogue import PtxMath, stepped
from ..guards import guards
from ..indexing import ONE, Form, Place, Sizes, View, digits, merged, value
from ..ptx import VECTOR_BYTES, WARP, Condition, Int, Number, Ptx, PtxKernel, vector
from ..values import load, packed

FRAGMENT = 16
"""Rows or columns of the result that one `ldmatrix` serves."""
_BANK_CHUNKS = 8


Copy = Callable[[], None]


@dataclass(frozen=True)
class Span:
    """A workgroup's tile of some loops, flattened into one."""

    loops: Sizes
    start: Number
    tile: int

    @property
    def total(self) -> int:
        return prod(self.loops.values())

    def holds(self, ptx: Ptx, own: Number, also: Condition) -> Condition:
        """Whether that index in the tile is in bounds."""
        return ptx.below(self.start + own, self.total, also) if self.total % self.tile else also


@dataclass(frozen=True)
class Operand:
    pointer: str
    view: View
    loops: Sizes
    """All loops of the GEMM."""
    group: Number
    side: Span
    depth: Span
    along_k: bool
    """Whether vectors run along the reduction."""
    steps: Sequence[Step] = ()
    extras: Sequence[tuple[str, View]] = ()
    """The steps' tensors, whose vectors lie as the operand's do."""


class Loader:
    """A thread's M or N indices are fixed, and its few K indices advance with each tile."""

    def __init__(self, ptx: PtxKernel, operand: Operand, first_byte: int) -> None:
        self._ptx, self._operand, self._first_byte = ptx, operand, first_byte
        view, side, depth = operand.view, operand.side, operand.depth
        rows, length = (side.tile, depth.tile) if operand.along_k else (depth.tile, side.tile)
        self._chunks = across = length // view.lanes
        if not operand.along_k:
            across = min(across, max(ptx.threads // rows, 4))
        self._row, self._chunk = ptx.thread // across, ptx.thread % across
        self._guards = guards(view, operand.loops, depth.loops)
        self._offsets = [view.offset, *(extra.offset for _, extra in operand.extras)]
        forms = [*self._offsets, *(guard.moving for guard in self._guards)]
        self._anchors: dict[str, int] = {}
        self._copies = []
        self._k_indices: dict[int, _KIndex] = {}
        for row in range(0, rows, ptx.threads // across):
            for chunk in range(0, self._chunks, across):
                places = [(self._row, row), (self._chunk * view.lanes, chunk * view.lanes)]
                beside, (own, ahead) = places if operand.along_k else reversed(places)
                if ahead not in self._k_indices:
                    self._k_indices[ahead] = _KIndex(ptx, depth, own + ahead, forms)
                slot = self._slot(self._row, row, self._chunk, chunk)
                self._copies.append((slot, self._fixed(*beside), ahead))

    def copies(self, stage: Number, left: Int) -> Iterator[Copy]:
        """The next tile's copies, for the caller to schedule. `left` is what remains of K."""
        now = {ahead: each.advance(left) for ahead, each in self._k_indices.items()}
        for slot, fixed, ahead in self._copies:
            yield partial(self._copy, slot + stage, fixed, *now[ahead])

    def fragments(self, first: Number, count: int, step: int, is_rhs: bool) -> list[Number]:
        """Where each lane loads four registers for that step, from row or column `first` on."""
        lane = self._ptx.thread % WARP
        if self._operand.view.dtype == "f32":
            # The rows or the columns of its accumulators, as they lie in those of an MMA.
            own, others = (lane % 4 * 2, (0, 1, 8, 9)) if is_rhs else (lane // 4, (0, 8))
            rows = (FRAGMENT * i + other for i in range(count) for other in others)
            return [self._slot(first + own, row, 0, step) for row in rows]
        halves = lane // 8 % 2, lane // 16
        side, depth = reversed(halves) if is_rhs else halves
        if self._operand.along_k:
            row = first + side * 8 + lane % 8
            return [self._slot(row, FRAGMENT * i, depth, 2 * step) for i in range(count)]
        row = depth * 8 + lane % 8
        return [self._slot(row, FRAGMENT * step, first // 8 + side, 2 * i) for i in range(count)]

    def load(self, registers: Sequence[str], byte: Number) -> None:
        turned = "" if self._operand.along_k else ".trans"
        name = f"ldmatrix.sync.aligned.m8n8.x4{turned}.shared.b16"
        name = "ld.shared.v4.b32" if self._operand.view.dtype == "f32" else name
        self._ptx.do(name, vector(registers), self._ptx.in_shared(byte))

    def _fixed(self, own: Number, further: int) -> list[Number]:
        """What an M or N index adds to each offset and guard."""
        side, operand = self._operand.side, self._operand
        loops, position = merged(side.loops, operand.view.forms + self._offsets), side.start + own
        inner = list(loops)[-1:]
        if inner and loops[inner[0]] % side.tile == 0:
            place = digits(position, loops)
            place[inner[0]] += further
        else:
            # Past the end the last ones are read again, and their sums are never stored.
            last = side.total - (1 if operand.along_k else operand.view.lanes)
            place = digits(self._ptx.number("min.u32", position + further, last), loops)
        place |= {"G": operand.group, ONE: 1}
        words = (guard.fixed(self._ptx, place) for guard in self._guards)
        return [*(value(form, place) for form in self._offsets), *words]

    def _copy(self, byte: Number, fixed: list[Number], moving: list[Int], skip: str) -> None:
        ptx, count = self._ptx, len(self._offsets)
        if self._guards:
            outside = ptx.pure("selp.b32", 1, 0, skip)
            for one, other, guard in zip(fixed[count:], moving[count:], self._guards, strict=True):
                outside = ptx.pure("or.b32", ptx.pure("and.b32", other + one, guard.mask), outside)
            skip = ptx.pure("setp.ne.u32", outside, 0, kind="p")
        if self._operand.steps:
            self._through_registers(
                byte, {str(i): moving[i] + fixed[i] for i in range(count)}, skip
            )
            return
        source = self._source(ptx.held(fixed[0]), moving[0])
        ptx.do("cp.async.cg.shared.global", ptx.in_shared(byte), source, VECTOR_BYTES, skip)

    def _through_registers(self, byte: Number, offsets: Place, skip: str) -> None:
        """The padding stays zero, whatever the steps would make of it."""
        ptx, operand, dtype = self._ptx, self._operand, self._operand.view.dtype
        when, pointers = ptx.pure("not.pred", skip, kind="p"), [p for p, _ in operand.extras]
        own, *views = (View(dtype, {name: 1, "along": 1}, ()) for name in offsets)
        items, extras = (
            load(ptx, operand.pointer, own, offsets, own.lanes, when),
            zip(pointers, views, strict=True),
        )
        items = stepped(PtxMath(ptx, "f32"), operand.steps, extras, offsets, "along", items, when)
        words = [ptx.op("selp.b32", word, 0, when) for word in packed(ptx, items, dtype)]
        ptx.do("st.shared.v4.b32", ptx.in_shared(byte), vector(words))

    def _source(self, fixed: Int, moving: Int) -> str:
        """A copy at a known distance from an earlier one needs no register of its own."""
        ptx, item_bytes = self._ptx, self._operand.view.item_bytes
        address = self._operand.pointer
        further = fixed.constant - self._anchors.setdefault(fixed.register, fixed.constant)
        for offset in (moving, fixed + -further):
            address = ptx.pure("mad.wide.s32", offset, item_bytes, address, kind="rd")
        return ptx.at(address, further, item_bytes)

    def _slot(self, row: Number, rows_on: int, chunk: Number, chunks_on: int) -> Number:
        """A chunk's byte in a stage. The constants share no bit with what they are added to."""
        own = (row * self._chunks + (chunk ^ self._swizzle(row))) * VECTOR_BYTES
        flipped = (chunks_on ^ self._swizzle(rows_on)) % _BANK_CHUNKS
        further = rows_on * self._chunks + chunks_on - chunks_on % _BANK_CHUNKS
        return (own ^ flipped * VECTOR_BYTES) + further * VECTOR_BYTES + self._first_byte

    def _swizzle(self, row: Number) -> Number:
        """A column of eight rows covers all banks, and so do four chunks of two rows."""
        if self._chunks >= _BANK_CHUNKS:
            return row // 2 % 4 + row % 2 * 4
        return row // (_BANK_CHUNKS // self._chunks) % self._chunks


class _KIndex:
    """A K index and its terms of some forms, advanced with carries so that nothing divides."""

    def __init__(self, ptx: Ptx, depth: Span, own: Number, forms: Sequence[Form]) -> None:
        self._ptx, self._forms = ptx, forms
        self._own = own if depth.total % depth.tile else 0
        self._loops = merged(depth.loops, forms)
        self._step: Place = digits(depth.tile, self._loops)
        start = digits(depth.start + own, self._loops)
        self._digits = {name: ptx.variable(start[name]) for name in list(self._loops)[1:]}
        self._values = [ptx.variable(value(form, start)) for form in forms]

    def advance(self, left: Int) -> tuple[list[Int], str]:
        """Returns the values before the step, and whether that index is past the end."""
        ptx, names = self._ptx, list(self._loops)
        before = [ptx.read(each) for each in self._values]
        self._add([value(form, self._step) for form in self._forms], None)
        carry = None
        for outer, name in reversed(list(pairwise(names))):
            digit, size = self._digits[name], self._loops[name]
            if not (carry or self._step[name]):
                continue
            ptx.do("add.s32", digit, digit, self._step[name])
            if carry:
                ptx.do("add.s32", digit, digit, 1, when=carry)
            carry = ptx.op("setp.ge.u32", digit, size, kind="p")
            ptx.do("sub.s32", digit, digit, size, when=carry)
            self._add([value(form, {outer: 1, name: -size}) for form in self._forms], carry)
        return before, ptx.pure("setp.le.s32", left, self._own, kind="p")

    def _add(self, amounts: Sequence[Number], when: str | None) -> None:
        for variable, amount in zip(self._values, amounts, strict=True):
            if amount:
                self._ptx.do("add.s32", variable, variable, amount, when=when)
