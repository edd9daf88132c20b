"""Winograd's transforms along one axis, for 3 taps. Whole coefficients keep integers exact."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from ..activations import VectorMath
from .program import Program


class Scheme(ABC):
    points: int
    _FILTER: tuple[tuple[int, int, int], ...]
    _SCALE: int

    def filter(self, out: Program, taps: Sequence[str], lanes: int) -> list[str]:
        math, (a, b, c) = VectorMath(out, lanes), taps
        return [math.fma(a, x, math.fma(b, y, math.mul(c, z))) for x, y, z in self._FILTER]

    def unscaled(self, out: Program, value: str, lanes: int) -> str:
        """Adding zero keeps LLVM from fusing the product with a bias, before it is rounded."""
        return VectorMath(out, lanes).fma(value, self._SCALE**-2, 0.0)

    @abstractmethod
    def input(self, out: Program, line: Sequence[str], lanes: int) -> list[str]: ...

    @abstractmethod
    def output(self, out: Program, line: Sequence[str], lanes: int) -> list[str]: ...


class _Two(Scheme):
    """At 0, 1, -1 and infinity."""

    points, _SCALE = 4, 2
    _FILTER = (2, 0, 0), (1, 1, 1), (1, -1, 1), (0, 0, 2)

    def input(self, out: Program, line: Sequence[str], lanes: int) -> list[str]:
        math, (a, b, c, d) = VectorMath(out, lanes), line
        return [math.sub(a, c), math.add(b, c), math.sub(c, b), math.sub(d, b)]

    def output(self, out: Program, line: Sequence[str], lanes: int) -> list[str]:
        math, (a, b, c, d) = VectorMath(out, lanes), line
        return [math.add(math.add(b, c), a), math.add(math.sub(b, c), d)]


class _Four(Scheme):
    """At 0, 1, -1, 2, -2 and infinity."""

    points, _SCALE = 6, 24
    _FILTER = (6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 24)

    def input(self, out: Program, line: Sequence[str], lanes: int) -> list[str]:
        math, (a, b, c, d, e, f) = VectorMath(out, lanes), line
        even, odd = math.fma(c, -4, e), math.fma(b, -4, d)
        far_even, far_odd = math.sub(e, c), math.sub(d, b)
        return [
            math.fma(a, 4, math.fma(c, -5, e)),
            math.add(even, odd),
            math.sub(even, odd),
            math.fma(far_odd, 2, far_even),
            math.fma(far_odd, -2, far_even),
            math.fma(b, 4, math.fma(d, -5, f)),
        ]

    def output(self, out: Program, line: Sequence[str], lanes: int) -> list[str]:
        math, (a, b, c, d, e, f) = VectorMath(out, lanes), line
        even, odd = math.add(b, c), math.sub(b, c)
        far_even, far_odd = math.add(d, e), math.sub(d, e)
        return [
            math.add(math.add(even, far_even), a),
            math.fma(far_odd, 2, odd),
            math.fma(far_even, 4, even),
            math.add(math.fma(far_odd, 8, odd), f),
        ]


SCHEMES: dict[int, Scheme] = {2: _Two(), 4: _Four()}
"""By a tile's outputs."""
