"""Winograd's transforms along one axis. Integer coefficients keep integers exact."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from itertools import pairwise

from ..builder import Builder


class Scheme(ABC):
    points: int
    scale: int
    """The filter's transform is so many times too large."""
    is_exact = False
    """Then its tiles need no range check."""

    @abstractmethod
    def filter(self, out: Builder, taps: Sequence[str]) -> list[str]: ...

    @abstractmethod
    def input(self, out: Builder, line: Sequence[str]) -> list[str]: ...

    @abstractmethod
    def output(self, out: Builder, line: Sequence[str]) -> list[str]: ...

    def unscale(self, out: Builder, value: str) -> str:
        """Adding zero keeps LLVM from fusing the product with a bias before it is rounded."""
        return out.fma(value, self.scale**-2, 0.0)


class F23(Scheme):
    """F(2, 3), at 0, 1, -1 and infinity."""

    points, scale = 4, 2

    def filter(self, out: Builder, taps: Sequence[str]) -> list[str]:
        a, b, c = taps
        ends = out.add(a, c)
        return [out.add(a, a), out.add(ends, b), out.sub(ends, b), out.add(c, c)]

    def input(self, out: Builder, line: Sequence[str]) -> list[str]:
        a, b, c, d = line
        return [out.sub(a, c), out.add(b, c), out.sub(c, b), out.sub(d, b)]

    def output(self, out: Builder, line: Sequence[str]) -> list[str]:
        a, b, c, d = line
        return [out.add(out.add(b, c), a), out.add(out.sub(b, c), d)]


class F23OnPairs(F23):
    """On pairs of i16, which accumulate in i32."""

    is_exact = True

    def filter(self, out: Builder, taps: Sequence[str]) -> list[str]:
        points = super().filter(out, [out.bitcast(each, "i16") for each in taps])
        return [out.bitcast(each, "i32") for each in points]

    def input(self, out: Builder, line: Sequence[str]) -> list[str]:
        points = super().input(out, [out.bitcast(each, "i16") for each in line])
        return [out.bitcast(each, "i32") for each in points]

    def unscale(self, out: Builder, value: str) -> str:
        return out.apply("arith.shrsi", value, 2)


class F43(Scheme):
    """F(4, 3), at 0, 1, -1, 2, -2 and infinity."""

    points, scale = 6, 24
    _FILTER = (6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 24)

    def filter(self, out: Builder, taps: Sequence[str]) -> list[str]:
        a, b, c = taps
        return [out.fma(a, x, out.fma(b, y, out.mul(c, z))) for x, y, z in self._FILTER]

    def input(self, out: Builder, line: Sequence[str]) -> list[str]:
        a, b, c, d, e, f = line
        even, odd = out.fma(c, -4, e), out.fma(b, -4, d)
        far_even, far_odd = out.sub(e, c), out.sub(d, b)
        return [
            out.fma(a, 4, out.fma(c, -5, e)),
            out.add(even, odd),
            out.sub(even, odd),
            out.fma(far_odd, 2, far_even),
            out.fma(far_odd, -2, far_even),
            out.fma(b, 4, out.fma(d, -5, f)),
        ]

    def output(self, out: Builder, line: Sequence[str]) -> list[str]:
        a, b, c, d, e, f = line
        even, odd = out.add(b, c), out.sub(b, c)
        far_even, far_odd = out.add(d, e), out.sub(d, e)
        return [
            out.add(out.add(even, far_even), a),
            out.fma(far_odd, 2, odd),
            out.fma(far_even, 4, even),
            out.add(out.fma(far_odd, 8, odd), f),
        ]


class F44(F43):
    """F(4, 4), which also takes the point 1/2. It serves one axis, so it is scaled once."""

    points, scale = 7, 360
    _POINTS = (0, 1, -90), (1, 1, -60), (-1, 1, 20), (2, 1, 5), (-2, 1, -3), (1, 0, 180), (1, 2, 4)
    """Each as a fraction, with its factor."""

    def filter(self, out: Builder, taps: Sequence[str]) -> list[str]:
        """Missing taps are zeros."""
        found = []
        for above, below, factor in self._POINTS:
            total = out.zeros(out.lanes)
            for power, tap in enumerate(taps):
                total = out.fma(tap, factor * above**power * below ** (3 - power), total)
            found.append(total)
        return found

    def input(self, out: Builder, line: Sequence[str]) -> list[str]:
        others = [out.sub(out.add(after, after), before) for before, after in pairwise(line)]
        return [*super().input(out, others), out.fma(line[1], 4, out.fma(line[3], -5, line[5]))]

    def output(self, out: Builder, line: Sequence[str]) -> list[str]:
        *others, half = line
        return [out.fma(half, 8 >> i, x) for i, x in enumerate(super().output(out, others))]

    def unscale(self, out: Builder, value: str) -> str:
        return out.fma(value, 1 / self.scale, 0.0)


SCHEMES: Mapping[int, Scheme] = {2: F23(), 4: F43()}
"""For floats, by a tile's outputs."""
