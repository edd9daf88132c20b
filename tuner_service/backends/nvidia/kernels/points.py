"""The legal points of a computation, the most promising first."""

from collections import Counter
from collections.abc import Iterator
from itertools import product
from math import log1p
from typing import get_args

from tuner_service.problem.dtypes import BYTES

from .computation import Computation
from .depthwise import Patch, groups_per_workgroup, with_vectors
from .dispatches import Point
from .indexing import extremes, power_of_two, tiles
from .multiply import MMAS, Order, Tiling
from .plan import make_plan
from .prior import Chip, MultiplyPrior, cost, depthwise_terms, patch_registers
from .ptx import VECTOR_BYTES, WARP

_TILES = (16, 32, 64, 128, 256)
_WARP_TILES = (16, 32, 64)
_DEPTH_BYTES = (64, 128, 256)
_SPLITS = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)
_MOST_SPLIT = 1024
_MOST_WARPS = 8
_MOST_COPIES = 16
"""Of one thread for one tile."""
_THREAD_REGISTERS = 255
_PATCH_REGISTERS = 200
_MOST_UNROLLED = 6000
"""Multiplications in a depthwise kernel's text."""
_MOST_PRODUCTS = 64
_MOST_ELEMENTS = 2**31 - 2**20
"""Offsets have 32 bits."""


def ranked(computation: Computation, chip: Chip, split_k: int | None) -> list[Point]:
    """Empty where no kernel applies."""
    lhs, rhs, _ = computation.arrays
    if lhs.dtype != rhs.dtype or len(computation.products) > _MOST_PRODUCTS:
        return []
    costs: dict[Point, float] = {}
    if _is_depthwise(computation) and split_k in (None, 1):
        staged = with_vectors(computation)
        if _is_addressable(staged):
            costs = {p: cost(depthwise_terms(staged, p, chip)) for p in _patches(staged)}
    if not costs and lhs.dtype in MMAS:
        prior = MultiplyPrior(make_plan(computation), chip)
        if _is_addressable(prior.plan.computation):
            costs = {each: cost(prior.terms(each)) for each in _tilings(prior, split_k)}
    return _varied(costs)


def _is_addressable(computation: Computation) -> bool:
    """With the padding, since the parts of an offset are widened before they are added."""
    offsets = (
        (computation.view(p, i).offset, p.loops) for p in computation.products for i in range(3)
    )
    ends = (extremes(offset, loops) for offset, loops in offsets)
    return all(max(most, 0) - min(least, 0) < _MOST_ELEMENTS for least, most in ends)


def _is_depthwise(computation: Computation) -> bool:
    """Only taps are summed over."""
    first = computation.products[0]
    summed = first.used_by(0) - first.used_by(2)
    channels = "".join(summed - set("dhw"))
    return first.loops["G"] > 1 and "w" in summed and first.size(channels) == 1


def _patches(computation: Computation) -> Iterator[Patch]:
    source, weights, _ = computation.arrays
    loops, lanes = computation.products[0].loops, VECTOR_BYTES // BYTES[source.dtype]
    taps = weights.size // weights.axes["G"]
    if 4 * taps * (groups_per_workgroup(computation) + 4) > 48 * 1024:
        return
    heights, widths = (
        [size for size in (1, 2, 3, 4, 7, 8) if size <= loops.get(axis, 1)] for axis in "HW"
    )
    for sizes in product(heights, widths, (lanes, lanes // 2, lanes // 4), (64, 128, 256)):
        patch = Patch(*sizes)
        if (
            patch_registers(computation, patch) <= _PATCH_REGISTERS
            and taps * patch.thread_h * patch.thread_w * patch.thread_channels <= _MOST_UNROLLED
        ):
            yield patch


def _tilings(prior: MultiplyPrior, split_k: int | None) -> Iterator[Tiling]:
    _, *longest = map(max, zip(*prior.shapes, strict=True))
    heights, widths = ([t for t in _TILES if t <= max(power_of_two(n), 32)] for n in longest[:2])
    depths = [size // prior.item_bytes for size in _DEPTH_BYTES]
    depths = [depth for depth in depths if depth <= max(power_of_two(longest[2]), depths[0])]
    for m, n, k, warp_m, warp_n in product(heights, widths, depths, _WARP_TILES, _WARP_TILES):
        warps = (m // warp_m) * (n // warp_n)
        chunks = k * prior.item_bytes // VECTOR_BYTES
        if not 0 < warps <= _MOST_WARPS or warp_m * warp_n * 8 < min(m * n, 8192):
            continue
        if min(m, n) * chunks < warps * WARP or (m + n) * chunks > _MOST_COPIES * warps * WARP:
            continue
        steps, across = tiles(longest[2], k), min(tiles(longest[0], m), tiles(longest[1], n))
        for parts in _splits(prior, sum(prior.workgroups(m, n)), steps, split_k):
            for stages in range(2, min(tiles(steps, parts) + 1, 5) + 1):
                for order in get_args(Order)[: 1 + (across > 1 and parts == 1)]:
                    tiling = Tiling(m, n, k, m // warp_m, n // warp_n, stages, parts, order)
                    fits = stages * tiling.stage_bytes(prior.item_bytes) <= prior.chip.shared_bytes
                    if fits and prior.registers(tiling) <= _THREAD_REGISTERS:
                        yield tiling


def _splits(prior: MultiplyPrior, workgroups: int, steps: int, pinned: int | None) -> list[int]:
    """Beside the usual counts, those that just fill the card once or twice."""
    units, size = prior.chip.units, prior.plan.computation.arrays[2].size
    wanted = {1, *_SPLITS, units // workgroups, 2 * units // workgroups}
    useful = (p for p in wanted if p == 1 or (0 < 2 * p <= steps and p * workgroups <= 4 * units))
    chosen = [pinned] if pinned else sorted(useful)
    return [parts for parts in chosen if parts <= _MOST_SPLIT and parts * size < _MOST_ELEMENTS]


def _varied(costs: dict[Point, float]) -> list[Point]:
    """A point moves back for each better one that is much like it."""
    seen: Counter[object] = Counter()
    moved = {}
    for point in sorted(costs, key=costs.__getitem__):
        knobs = tuple(vars(point).values())
        kin = knobs[:2], knobs[:3], knobs[:5], knobs[:7]
        moved[point] = costs[point] * (1 + 0.05 * sum(log1p(seen[each]) for each in kin))
        seen.update(set(kin))
    return sorted(moved, key=moved.__getitem__)
