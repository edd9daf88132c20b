"""The dispatches that stage an operand: pad, widen, expand and transpose it in one pass."""

from contextlib import ExitStack
from dataclasses import replace
from math import prod

from tuner_service.compiler.text import commas, widening

from .plan import Axis, Copy, strides
from .vector_ir import VectorWriter, vector, workgroups_for

_WIDEST_SHUFFLED_STRIDE = 4


def copy_kernel(copy: Copy, lanes: int, workgroups: int) -> VectorWriter:
    copy = simplified(copy)
    inner, across = list(copy.loops)[-1], transposed_loop(copy)
    lanes = min(
        lanes, 1 << (max(copy.loops[inner], copy.loops.get(across or "", 1)) - 1).bit_length()
    )
    sizes = prod(axis.size for axis in copy.source), copy.size
    out = VectorWriter(list(zip(sizes, copy.dtypes, strict=True)))
    steps = {name: lanes if name in (inner, across) else 1 for name in copy.loops}
    trips = {name: -(-size // steps[name]) for name, size in copy.loops.items()}
    workgroups = workgroups_for(copy.size, workgroups)
    shared = max(trips, key=lambda name: min(trips[name], workgroups))
    parts = min(trips[shared], workgroups)
    share = [
        out.arith("muli", end, steps[shared])
        for end in out.share(out.workgroup(parts), parts, trips[shared])
    ]
    with ExitStack() as nest:
        at = {}
        for name, size in copy.loops.items():
            start, end = share if name == shared else (out.index(0), out.index(size))
            at[name] = nest.enter_context(out.loop(start, end, steps[name]))
        mover = _Mover(out, copy, lanes)
        if across:
            mover.transpose(at, inner, across)
        else:
            mover.write(mover.read(at, inner), at, inner)
    return out


def transposed_loop(copy: Copy) -> str | None:
    """The loop along which the source is contiguous, if the result's innermost one is far off."""
    steps, (*outer, inner) = strides(copy.source), copy.loops
    if steps[inner] <= _WIDEST_SHUFFLED_STRIDE:
        return None
    return next((n for n in reversed(outer) if steps[n] == 1 and copy.loops[n] >= 4), None)


def simplified(copy: Copy) -> Copy:
    """Without unit loops, and with neighbours merged where neither can leave its axis."""
    loops = {name: size for name, size in copy.loops.items() if size > 1}
    loops = loops or dict([copy.loops.copy().popitem()])
    source: list[Axis] = []
    for axis in copy.source:
        axis = replace(axis, index={name: c for name, c in axis.index.items() if name in loops})
        if not axis.index and axis.size == 1 and not axis.offset:
            continue
        if source and _is_whole(source[-1], loops) and _is_whole(axis, loops):
            (outer,), (inner,) = source[-1].index, axis.index
            if list(loops).index(inner) == list(loops).index(outer) + 1:
                loops[inner] *= loops.pop(outer)
                axis = replace(axis, size=source.pop().size * axis.size)
        source.append(axis)
    return Copy(loops, tuple(source), copy.dtypes)


def _is_whole(axis: Axis, loops: dict[str, int]) -> bool:
    return not axis.offset and [(loops[n], c) for n, c in axis.index.items()] == [(axis.size, 1)]


def transposed(out: VectorWriter, rows: list[str], dtype: str) -> list[str]:
    """Of a square. Interleaving the halves of the rows, once per bit of the width, does it."""
    lanes = len(rows)
    half, kind = lanes // 2, vector(lanes, dtype)
    zips = [
        [side * lanes + start + i for i in range(half) for side in (0, 1)] for start in (0, half)
    ]
    for _ in range(lanes.bit_length() - 1):
        rows = [
            out.op(f"vector.shuffle {rows[i]}, {rows[i + half]} {order} : {kind}, {kind}")
            for i in range(half)
            for order in zips
        ]
    return rows


class _Mover:
    def __init__(self, out: VectorWriter, copy: Copy, lanes: int) -> None:
        self._out, self._copy, self._lanes = out, copy, lanes
        self._source, self._target = out.buffers

    def transpose(self, at: dict[str, str], inner: str, across: str) -> None:
        out, lanes, loops = self._out, self._lanes, self._copy.loops

        def moved(name: str, by: int) -> dict[str, str]:
            return at | {name: out.linear([(at[name], 1)], by)}

        rows = [
            self.read(moved(inner, i), across, inner)
            if i < loops[inner]
            else out.zeros(lanes, self._target.dtype)
            for i in range(lanes)
        ]
        rows = transposed(out, rows, self._target.dtype)
        for i, row in enumerate(rows[: loops[across]]):
            place = moved(across, i)
            with ExitStack() as guard:
                if i >= loops[across] % lanes > 0:
                    end = out.index(loops[across])
                    inside = out.op(f"arith.cmpi ult, {place[across]}, {end} : index")
                    guard.enter_context(out.region(f"scf.if {inside}"))
                self.write(row, place, inner)

    def read(self, at: dict[str, str], along: str, also_tiled: str = "") -> str:
        out, lanes, source, axes = self._out, self._lanes, self._source, self._copy.source
        steps = strides(axes)
        first = sum(a.offset * prod(b.size for b in axes[i + 1 :]) for i, a in enumerate(axes))
        start = out.linear([(at[name], step) for name, step in steps.items()], first)
        step = steps.get(along, 1)
        spanned = step if step <= _WIDEST_SHUFFLED_STRIDE else 1
        mask = self._mask(at, along, also_tiled, [i // spanned for i in range(lanes * spanned)])
        if step == 1:
            value = out.load(source, start, lanes, mask)
        else:
            value = (self._pick if step == spanned else self._gather)(start, step, mask)
        if source.dtype == self._target.dtype:
            return value
        types = f"{vector(lanes, source.dtype)} to {vector(lanes, self._target.dtype)}"
        return out.op(f"{widening(source.dtype)} {value} : {types}")

    def _pick(self, start: str, step: int, mask: str | None) -> str:
        """One wide load that touches only the wanted elements, and a shuffle."""
        out, width = self._out, self._lanes * step
        wanted = commas(str(i % step == 0).lower() for i in range(width))
        picks = out.hoisted(f"arith.constant dense<[{wanted}]> : {vector(width, 'i1')}")
        wide = out.load(self._source, start, width, self._both(mask, picks, width))
        types = commas([vector(width, self._source.dtype)] * 2)
        return out.op(f"vector.shuffle {wide}, {wide} {list(range(0, width, step))} : {types}")

    def _gather(self, start: str, step: int, mask: str | None) -> str:
        out, lanes, source = self._out, self._lanes, self._source
        offsets = self._numbers([lane * step for lane in range(lanes)], "index")
        kind = vector(lanes, source.dtype)
        return out.op(
            f"vector.gather {source.name}[{start}] [{offsets}], "
            f"{mask or out.first_lanes(lanes, lanes)}, {out.zeros(lanes, source.dtype)} : "
            f"{source.type}, {vector(lanes, 'index')}, {vector(lanes, 'i1')}, {kind} into {kind}"
        )

    def write(self, value: str, at: dict[str, str], along: str) -> None:
        out, loops = self._out, self._copy.loops
        steps = strides([Axis(size, {name: 1}) for name, size in loops.items()])
        mask = None
        if loops[along] % self._lanes:
            mask = self._below(at[along], list(range(self._lanes)), loops[along])
        start = out.linear([(at[name], step) for name, step in steps.items()])
        out.store(value, self._target, start, self._lanes, mask)

    def _mask(
        self, at: dict[str, str], along: str, also_tiled: str, ahead: list[int]
    ) -> str | None:
        """The lanes that lie inside the source. Each is so many steps `ahead` in one loop."""
        mask = None
        ends = {
            name: size + (-size % self._lanes if name in (along, also_tiled) else 0)
            for name, size in self._copy.loops.items()
        }
        for axis in self._copy.source:
            last = axis.offset + sum((ends[name] - 1) * c for name, c in axis.index.items())
            if axis.offset < 0 or last >= axis.size:
                start = self._out.linear([(at[n], c) for n, c in axis.index.items()], axis.offset)
                offsets = [steps * axis.index.get(along, 0) for steps in ahead]
                mask = self._both(mask, self._below(start, offsets, axis.size), len(offsets))
        return mask

    def _below(self, start: str, offsets: list[int], size: int) -> str:
        """Compared unsigned, a negative position is outside as well."""
        out, count = self._out, len(offsets)
        dtype = "i32" if size + max(offsets) < 2**30 else "i64"
        kind = vector(count, dtype)
        narrow = out.op(f"arith.index_cast {start} : index to {dtype}")
        spread = out.op(f"vector.broadcast {narrow} : {dtype} to {kind}")
        positions = out.op(f"arith.addi {spread}, {self._numbers(offsets, dtype)} : {kind}")
        limit = out.hoisted(f"arith.constant dense<{size}> : {kind}")
        return out.op(f"arith.cmpi ult, {positions}, {limit} : {kind}")

    def _both(self, one: str | None, other: str, lanes: int) -> str:
        return self._out.op(f"arith.andi {one}, {other} : {vector(lanes, 'i1')}") if one else other

    def _numbers(self, values: list[int], dtype: str) -> str:
        return self._out.hoisted(f"arith.constant dense<{values}> : {vector(len(values), dtype)}")
