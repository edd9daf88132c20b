"""Sums, norms and softmax. A team of threads shares each reduction.

In a thread's number, the lowest bits go along the innermost axes if those are reduced, the next
choose the team, and the highest go along the other reduced axes. So neighbours read side by side.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial, reduce
from itertools import takewhile
from math import prod

from tuner_service.codegen.calls import Point
from tuner_service.codegen.table import Domains
from tuner_service.graph import ops
from tuner_service.problem.sizes import is_at_most, nominal

from ..kernels.chip import GLOBAL_RATE, LOAD_LATENCY
from ..kernels.implicit_gemm import SECTOR_BYTES
from ..kernels.indexing import Sizes, View, digits, merged, power_of_two, tiles
from ..kernels.ptx import WARP, Number
from ..kernels.values import literal
from .family import (
    LOWEST,
    OperationFamily,
    OperationKernel,
    Vector,
    loops_of,
    vectorized,
    view_of,
)

_MOST_THREADS = 512
_MOST_HELD = 8
"""Vectors that a thread keeps in registers from one pass to the next."""


class _Reduction(OperationFamily[ops.AlongAxes]):
    passes = 1

    @cached_property
    def views(self) -> list[View]:
        """The inputs, and the result."""
        loops = loops_of(self.op.inputs[0].shape)
        return [view_of(each, loops) for each in (*self.op.inputs, self.op.output)]

    @cached_property
    def nest(self) -> tuple[Sizes, Sizes, Sizes, int]:
        """The other reduced loops, the kept ones, the innermost reduced ones, and the width."""
        loops = {a: n for a, n in loops_of(self.op.inputs[0].shape).items() if n != 1}
        reduced = [name for name in loops if int(name) in self.operation.axes]
        last = [*takewhile(reduced.__contains__, reversed(loops))]
        down = {name: loops[name] for name in reduced if name not in last}
        kept = {name: size for name, size in loops.items() if name not in reduced}
        inner, forms = {n: loops[n] for n in reversed(last)}, [v.offset for v in self.views]
        runs, width = vectorized(inner or kept, self.views)
        if inner:
            return merged(down, forms), merged(kept, forms), runs, width
        return merged(down, forms), runs, {}, width

    @cached_property
    def counts(self) -> list[int]:
        """Of vectors, along those three."""
        *parts, width = self.nest
        counts = [prod(each.values()) for each in parts]
        counts[2 if parts[2] else 1] //= width
        return counts

    def domains(self) -> Domains:
        down, across, inner = (
            [2**n for n in range(10) if 2**n <= power_of_two(nominal(count))]
            for count in self.counts
        )
        return {
            "inner": inner,
            "down": lambda inner: [n for n in down if n * inner <= _MOST_THREADS],
            "threads": lambda inner, down: {
                min(max(inner * down * n, WARP), _MOST_THREADS) for n in across
            },
        }

    def cost(self, point: Point) -> float:
        """A thread's loads wait for each other in fours, and a short run wastes its sector."""
        (down, teams, inner), threads = map(nominal, self.counts), point["threads"]
        team, size = point["inner"] * point["down"], self.nest[3] * self.views[0].item_bytes
        trips = tiles(down, point["down"]) * tiles(inner, point["inner"])
        rounds = tiles(tiles(teams, threads // team), self.chip.units)
        run = point["inner"] * (threads // team if point["inner"] >= inner else 1) * size
        reads = 1 if trips <= _MOST_HELD else self.passes
        traffic = rounds * threads * trips * size * max(SECTOR_BYTES / run, 1) / GLOBAL_RATE
        waves = tiles(rounds, self.chip.resident(threads, 64, 0))
        exchange = 30 * team.bit_length() + 150 * (point["down"] > 1 or team > WARP)
        waiting = tiles(trips, 4) * reads * LOAD_LATENCY + self.passes * exchange
        return traffic * (1 + reads) / 2 + waves * waiting + 8 * rounds

    def write(self, out: OperationKernel, point: Point) -> None:
        teams = out.threads // (point["inner"] * point["down"])
        with out.task(tiles(self.counts[1], teams)) as workgroup:
            self.reduce(_Team(out, self, point, workgroup * teams, teams))

    def reduce(self, team: "_Team") -> None:
        raise NotImplementedError


class Sum(_Reduction):
    kinds = ops.Sum, ops.Mean

    def reduce(self, team: "_Team") -> None:
        totals = team.total(lambda items: items)
        team.put_once(team.mean(totals) if isinstance(self.operation, ops.Mean) else totals)


class Normalize(_Reduction):
    kinds, passes = ops.Normalize, 3

    def reduce(self, team: "_Team") -> None:
        """The variance is of centred values, since raw squares cancel."""
        assert isinstance(self.operation, ops.Normalize)
        out, math, means = team.out, team.out.math, team.mean(team.total(lambda items: items))

        def centred(items: Sequence[str]) -> list[str]:
            return [out.op("sub.rn.f32", *pair) for pair in zip(items, means, strict=True)]

        squares = team.total(lambda items: [math.mul(x, x) for x in centred(items)])
        epsilon = literal(self.operation.epsilon, "f32")
        spreads = (out.pure("add.rn.f32", variance, epsilon) for variance in team.mean(squares))
        factors = [out.pure("rsqrt.approx.f32", spread) for spread in spreads]
        for at, items in team.elements():
            units = map(math.mul, centred(items), factors)
            affine = (out.fetch(position, self.views[position], at) for position in (1, 2))
            out.put(self.views[-1], at, list(map(math.fma, units, *affine)))


class Softmax(_Reduction):
    kinds, passes = ops.Softmax, 3

    def reduce(self, team: "_Team") -> None:
        out, maxima = team.out, team.total(lambda items: items, "max.f32", LOWEST)

        def weights(items: Sequence[str]) -> list[str]:
            below = (out.op("sub.rn.f32", *pair) for pair in zip(items, maxima, strict=True))
            return list(map(out.math.exp_of_negative, below))

        factors = [out.pure("rcp.rn.f32", total) for total in team.total(weights)]
        for at, items in team.elements():
            out.put(self.views[-1], at, list(map(out.math.mul, weights(items), factors)))


class _Team:
    """A list of registers has one for each lane of a vector, even where all are the same."""

    def __init__(
        self, out: OperationKernel, op: _Reduction, point: Point, first: Number, teams: int
    ) -> None:
        self.out, self._op, self._point, self._teams = out, op, point, teams
        _, kept, inner, self._width = op.nest
        self._inner, self._down = (
            out.thread % point["inner"],
            out.thread // (point["inner"] * teams),
        )
        number = out.thread // point["inner"] % teams + first
        place = digits(number * (1 if inner else self._width), kept)
        self._own = Vector(
            place, list(inner or kept)[-1], self._width, out.below(number, op.counts[1])
        )
        self._trips = tiles(op.counts[0], point["down"]), tiles(op.counts[2], point["inner"])
        self._held = list(self._read()) if is_at_most(prod(self._trips), _MOST_HELD) else []

    def elements(self) -> Iterator[tuple[Vector, list[str]]]:
        return iter(self._held) if self._held else self._read()

    def total(
        self, terms: Callable[[list[str]], list[str]], combine: str = "add.f32", start: float = 0
    ) -> list[str]:
        """Over the whole reduction, in each of the team's threads."""
        out, count = self.out, 1 if self._op.nest[2] else self._width
        totals = [out.variable(literal(start, "f32")) for _ in range(count)]
        for at, items in self.elements():
            for lane, term in enumerate(terms(items)):
                out.do(combine, totals[lane % count], totals[lane % count], term, when=at.when)
        inner = self._point["inner"]
        apart = [
            2**n for n in range(10) if 2**n < inner or inner * self._teams <= 2**n < out.threads
        ]
        for distance in (each for each in apart if each < WARP):
            others = [out.op("shfl.sync.bfly.b32", x, distance, WARP - 1, -1) for x in totals]
            totals = [out.op(combine, *pair) for pair in zip(totals, others, strict=True)]
        if mask := sum(each for each in apart if each >= WARP):
            totals = self._across_warps(totals, combine, mask)
        return totals * (self._width // count)

    def mean(self, totals: Sequence[str]) -> list[str]:
        down, _, inner, _ = self._op.nest
        count = self.out.number("mov.b32", prod([*down.values(), *inner.values()]))
        divisor = self.out.pure("cvt.rn.f32.s32", count)
        return [self.out.pure("div.rn.f32", total, divisor) for total in totals]

    def put_once(self, totals: Sequence[str]) -> None:
        at = replace(self._own, when=self.out.below(self._inner + self._down, 1, self._own.when))
        at = replace(at, place=at.place | {at.along: 0}, width=1) if self._op.nest[2] else at
        self.out.put(self._op.views[-1], at, totals)

    def _read(self) -> Iterator[tuple[Vector, list[str]]]:
        out, (down, _, inner, width), point = self.out, self._op.nest, self._point
        turns, steps = self._trips
        is_short = is_at_most(turns * steps, _MOST_HELD)
        for turn in out.repeat(turns, 4 if steps == 1 or is_short else 1):
            row = self._down + turn * point["down"]
            for step in out.repeat(steps):
                column = self._inner + step * point["inner"]
                when = out.below(row, self._op.counts[0], self._own.when)
                place = self._own.place | digits(row, down) | digits(column * width, inner)
                at = replace(
                    self._own, place=place, when=out.below(column, self._op.counts[2], when)
                )
                yield at, out.fetch(0, self._op.views[0], at)

    def _across_warps(self, totals: list[str], combine: str, mask: int) -> list[str]:
        """Among the threads that differ only in those bits. All add in the same order."""
        out, plane = self.out, 4 * self.out.threads
        out.reserve(plane * len(totals))
        out.barrier()
        for i, total in enumerate(totals):
            out.do("st.shared.b32", out.in_shared(out.thread * 4 + i * plane), total)
        out.barrier()
        first, found = out.number("and.b32", out.thread, ~mask) * 4, []
        for i in range(len(totals)):
            slots = (first + 4 * n + i * plane for n in range(0, mask + 1, WARP) if not n & ~mask)
            parts = [out.op("ld.shared.b32", out.in_shared(slot)) for slot in slots]
            found.append(reduce(partial(out.op, combine), parts))
        return found
