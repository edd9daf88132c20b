"""The depthwise kernel: a thread computes a patch of pixels for a vector of channels."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import groupby, product
from math import prod

from tuner_service.problem.dtypes import BYTES
from tuner_service.problem.sizes import nominal

from ..computation import PART, Computation, Product
from ..epilogue import finish, multiply_add
from ..implicit_gemm import with_copy
from ..indexing import (
    ONE,
    Array,
    Place,
    Sizes,
    View,
    digits,
    power_of_two,
    same_place,
    tiles,
    value,
    vector_width,
)
from ..ptx import Condition, Number, PtxKernel
from ..unaligned import sum_each_element
from ..values import access, inside, load

_LINE_BYTES = 128
_TAPS = "dhw"


@dataclass(frozen=True)
class Patch:
    thread_h: int
    thread_w: int
    """A thread's positions along the last two spatial axes."""
    thread_channels: int
    threads: int

    def extent(self, loop: str) -> int:
        return {"H": self.thread_h, "W": self.thread_w}.get(loop, 1)


def with_vectors(given: Computation) -> Computation:
    """The input is copied unless its channels are contiguous, in whole vectors."""
    views = [(given.view(each, 0), each.sizes("G")) for each in given.products]
    whole = all(vector_width(groups, view) == view.lanes for view, groups in views)
    return given if whole else with_copy(given, 0, "G", "G")


def groups_per_workgroup(computation: Computation) -> int:
    source = computation.arrays[0]
    return min(_LINE_BYTES // BYTES[source.dtype], power_of_two(source.axes["G"]))


def depthwise_kernel(computation: Computation, patch: Patch) -> PtxKernel:
    ptx = PtxKernel(2 + len(computation.extras), patch.threads)
    with ptx.if_unaligned():
        sum_each_element(ptx, computation, ptx.threads)
    groups = groups_per_workgroup(computation)
    across = groups // patch.thread_channels
    for each in computation.products:
        outer = sorted(each.used_by(2) - {"G", PART}, key="NDHWPQROI".index)
        patches = {name: tiles(each.loops[name], patch.extent(name)) for name in outer}
        count = prod(patches.values())
        grid = {
            "patches": tiles(count, patch.threads // across),
            "G": tiles(each.loops["G"], groups),
        }
        with ptx.task(prod(grid.values())) as workgroup:
            at = digits(workgroup, grid)
            taps = _Filter(ptx, computation.arrays[1], at["G"] * groups, groups, patch)
            own = at["patches"] * (patch.threads // across) + ptx.thread // across
            place = {name: n * patch.extent(name) for name, n in digits(own, patches).items()}
            place["G"] = at["G"] * groups + ptx.thread % across * patch.thread_channels
            present = ptx.below(place["G"], each.loops["G"], ptx.below(own, count))
            _sum_patch(ptx, computation, each, patch, taps, place, present)
    return ptx


class _Filter:
    """A workgroup's part of the filter, staged in shared memory so that any layout coalesces."""

    def __init__(
        self, ptx: PtxKernel, array: Array, first: Number, groups: int, patch: Patch
    ) -> None:
        self._ptx, self._width = ptx, patch.thread_channels
        self._piece, self._across = min(self._width, 4), groups // self._width
        others = {axis: size for axis, size in array.axes.items() if axis != "G"}
        self.held = Array(others | {"G": groups + 4}, array.dtype)
        ptx.reserve(4 * self.held.size)
        box = array.axes | {"G": groups}
        count, index = prod(box.values()), same_place(array)
        view = array.view(index, box | {"G": tiles(array.axes["G"], groups) * groups})
        slots = self.held.view(index, box).offset
        for turn in ptx.repeat(tiles(count, ptx.threads)):
            position = ptx.thread + turn * ptx.threads
            local, present = digits(position, box), ptx.below(position, count)
            place = local | {"G": first + local["G"]}
            [item] = load(ptx, ptx.pointers[1], view, place, 1, inside(ptx, view, place, present))
            slot = value(slots, local | {"G": self._slot(local["G"])})
            ptx.do("st.shared.b32", ptx.in_shared(slot * 4), item, when=present)

    def load(self, start: Number) -> list[str]:
        """A thread's groups of the tap that starts there."""
        ptx = self._ptx
        items = [ptx.new() for _ in range(self._width)]
        for i in range(0, self._width, self._piece):
            kind, operand = access(items[i : i + self._piece])
            slot = start + ptx.thread % self._across * self._piece + i * self._across
            ptx.do(f"ld.shared.{kind}", operand, ptx.in_shared(slot * 4))
        return items

    def _slot(self, group: Number) -> Number:
        """The threads' first pieces lie side by side, then their second ones."""
        thread, own = group // self._width, group % self._width
        return (own // self._piece * self._across + thread) * self._piece + own % self._piece


def _sum_patch(
    ptx: PtxKernel,
    computation: Computation,
    each: Product,
    patch: Patch,
    taps: _Filter,
    place: Place,
    present: Condition,
) -> None:
    """Each input and each tap is loaded once, for all the accumulators that use it."""
    source, width = _checked(computation, each, patch), patch.thread_channels
    slots = taps.held.view(each.indices[1], each.loops).offset
    shifts = _places(
        {n: min(patch.extent(n), nominal(size)) for n, size in each.loops.items()}, "HW"
    )
    sums = [[ptx.variable(0) for _ in range(width)] for _ in shifts]
    uses = defaultdict(list)
    for (shift, totals), tap in product(zip(shifts, sums, strict=True), _places(each.loops, _TAPS)):
        spot = tuple(
            value(each.indices[0][axis], shift | tap) for axis in "DHW" if axis in each.loops
        )
        uses[spot].append((shift | tap, value(slots, tap), totals))
    start = value(slots, place | {"G": 0, ONE: 1})
    weights: dict[Number, list[str]] = {}
    for _, row in groupby(sorted(uses), lambda spot: spot[:-1]):
        loaded = {}
        for spot in row:
            here = _moved(place, uses[spot][0][0])
            when = inside(ptx, source, here, present)
            loaded[spot] = load(ptx, ptx.pointers[0], source, here, width, when)
        if not weights:
            # Only now, so that the first inputs are on their way while the filter arrives.
            ptx.barrier()
        for spot, items in loaded.items():
            for _, slot, totals in uses[spot]:
                if slot not in weights:
                    weights[slot] = taps.load(start + slot)
                for total, item, weight in zip(totals, items, weights[slot], strict=True):
                    multiply_add(ptx, total, item, weight, computation.sum_type)
    output = computation.output(each.indices[2], each.loops)
    piece = min(vector_width(each.sizes("G"), *output.views), width)
    for shift, totals in zip(shifts, sums, strict=True):
        here, when = _moved(place, shift), present
        for loop in shift:
            when = ptx.below(here[loop], each.loops[loop], when)
        for i in range(0, width, piece):
            finish(ptx, output, _moved(here, {"G": i}), "G", totals[i : i + piece], when)


def _checked(computation: Computation, each: Product, patch: Patch) -> View:
    """The input, with the bounds that a patch which hangs over the result's edge needs."""
    covered = {
        n: tiles(size, patch.extent(n)) * patch.extent(n) if size != 1 else size
        for n, size in each.loops.items()
    }
    return computation.arrays[0].view(each.indices[0], covered)


def _places(sizes: Sizes, names: str) -> list[dict[str, int]]:
    ranges = {name: range(sizes[name]) for name in names if name in sizes}
    return [dict(zip(ranges, values, strict=True)) for values in product(*ranges.values())]


def _moved(place: Place, shift: dict[str, int]) -> Place:
    return place | {name: place.get(name, 0) + by for name, by in shift.items()}
