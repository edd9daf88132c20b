"""Sizes that are known only as a model runs, as integer polynomials that can be compared."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from dataclasses import dataclass, field
from functools import reduce
from itertools import count
from math import gcd, inf, prod
from numbers import Integral
from operator import add, floordiv, mul
from typing import TYPE_CHECKING, Any, Literal, TypeVar

LONGEST = 2**31 - 1
"""The most elements of a tensor: IREE's kernels index in 32 bits."""

_ON_INTS: dict[str, Callable[[int, int], int]] = {
    "Add": add,
    "Mul": mul,
    "Div": floordiv,
    "Min": min,
    "Max": max,
}
_serial = count()
T = TypeVar("T")


@dataclass(frozen=True, order=True)
class Atom:
    """A factor of a term: a tensor's size or element, or a function of two sizes."""

    name: str
    kind: Literal["axis", "element", "Div", "Min", "Max"] = field(compare=False)
    parts: list[Any] = field(compare=False, repr=False)
    """The tensor and the place in it, or the two sizes."""
    low: float = field(compare=False)
    high: float = field(compare=False)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        """Without its tensor, which holds on to all that was read."""
        parts = [] if self.kind in ("axis", "element") else self.parts
        return Atom, (self.name, self.kind, parts, self.low, self.high)


Term = tuple[Atom, ...]


# Typed as an int, so that every shape is a tuple of them. At run time it is none, so that code
# which needs a fixed size, such as `range(size)` or `size < 4`, fails and does not guess.
if TYPE_CHECKING:
    _Integer = int
else:
    _Integer = object


class Size(_Integer):
    """Equal ones are written alike. Two that differ may still be equal as the model runs."""

    def __new__(cls, *_: object) -> "Size":
        return object.__new__(cls)

    def __init__(self, terms: dict[Term, int]) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda each: (len(each[0]), each[0])))
        words = ("*".join([str(n), *(a.name for a in term)]) for term, n in self.terms.items())
        self.name = "+".join(words)

    def __repr__(self) -> str:
        return "?"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __add__(self, other: "Dim") -> "Dim":
        if not isinstance(other, Size | Integral):
            return NotImplemented
        return _total([*self.terms.items(), *_terms(other).items()])

    def __mul__(self, other: "Dim") -> "Dim":
        if not isinstance(other, Size | Integral):
            return NotImplemented
        return _total(
            (tuple(sorted(one + two)), m * n)
            for one, m in self.terms.items()
            for two, n in _terms(other).items()
        )

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Dim":
        return self * -1

    def __sub__(self, other: "Dim") -> "Dim":
        return self + other * -1

    def __rsub__(self, other: "Dim") -> "Dim":
        return -self + other

    def __floordiv__(self, divisor: "Dim") -> "Dim":
        """By a positive size."""
        if is_natural(-self):
            return -quotient(divisor - 1 - self, divisor)
        rounded = quotient(self, divisor)
        return rounded if is_natural(self) else rounded - is_less(self, rounded * divisor)

    def __mod__(self, divisor: "Dim") -> "Dim":
        return self - self // divisor * divisor


Dim = int | Size


def unknown(kind: Literal["axis", "element"], parts: list[Any], name: str = "") -> Size:
    low, high = (0, LONGEST) if kind == "axis" else (-inf, inf)
    return Size({(Atom(name or f"s{next(_serial)}", kind, parts, low, high),): 1})


def symbol(name: str) -> Size:
    """The size of an axis, whose value whoever evaluates it must know."""
    return unknown("axis", [], name)


def is_static(shape: Iterable[Dim]) -> bool:
    return not any(isinstance(size, Size) for size in shape)


def is_at_most(size: Dim, limit: int) -> bool:
    """Whether it is fixed, and so small."""
    return not isinstance(size, Size) and size <= limit


def product(sizes: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for size in sizes:
        total = total * size
    return total


def quotient(one: Dim, other: Dim) -> Dim:
    """Rounded towards zero, as ONNX's is."""
    if isinstance(one, int) and isinstance(other, int):
        return abs(one) // abs(other) * (1 if (one < 0) == (other < 0) else -1)
    if other != 0 and (exact := exact_quotient(one, other)) is not None:
        return exact
    if not (is_natural(one) and is_natural(other)):
        sign = (1 - 2 * is_less(one, 0)) * (1 - 2 * is_less(other, 0))
        return sign * _natural_quotient(maximum(one, -one), maximum(other, -other))
    return _natural_quotient(one, other)


def _natural_quotient(one: Dim, other: Dim) -> Size:
    return _function("Div", one, maximum(other, 1), 0, bounds(one)[1])


def minimum(one: Dim, other: Dim) -> Dim:
    if is_natural(other - one):
        return one
    if is_natural(one - other):
        return other
    lows, highs = zip(bounds(one), bounds(other), strict=True)
    return _function("Min", one, other, min(lows), min(highs))


def maximum(one: Dim, other: Dim) -> Dim:
    if is_natural(other - one):
        return other
    if is_natural(one - other):
        return one
    lows, highs = zip(bounds(one), bounds(other), strict=True)
    return _function("Max", one, other, max(lows), max(highs))


def is_less(one: Dim, other: Dim) -> Dim:
    """1 or 0, as is what `is_equal` gives."""
    return minimum(maximum(other - one, 0), 1)


def is_equal(one: Dim, other: Dim) -> Dim:
    return 1 - is_less(one, other) - is_less(other, one)


def is_natural(size: Dim, depth: int = 3) -> bool:
    """Whether it can be proved not to be negative."""
    if bounds(size)[0] >= 0:
        return True
    for term, factor in _terms(size).items() if depth else ():
        if len(term) == 1 and term[0].kind in ("Min", "Max"):
            rest = size - Size({term: factor})
            holds = (is_natural(rest + factor * part, depth - 1) for part in term[0].parts)
            if any(holds) if (term[0].kind == "Max") == (factor > 0) else all(holds):
                return True
    return False


def bounds(size: Dim) -> tuple[float, float]:
    low = high = 0.0
    if isinstance(size, int):
        return size, size
    for term, factor in size.terms.items():
        ends = [factor * prod(a.low for a in term), factor * prod(a.high for a in term)]
        if len(term) > 1 and min(atom.low for atom in term) < 0:
            ends = [-inf, inf]
        low, high = low + min(ends), high + max(ends)
    return low, high


def atoms(size: Dim) -> list[Atom]:
    return [atom for term in _terms(size) for atom in term]


def unknowns(sizes: Iterable[Dim]) -> Iterator[Atom]:
    """The axes and elements that they are computed from, each once."""
    waiting, seen = [atom for size in sizes for atom in atoms(size)], set()
    while waiting:
        if (atom := waiting.pop()) not in seen:
            seen.add(atom)
            if atom.kind in ("axis", "element"):
                yield atom
            else:
                waiting += (inner for size in atom.parts for inner in atoms(size))


def evaluate(
    size: Dim,
    known: MutableMapping[str, T],
    number: Callable[[int], T],
    apply: Callable[[str, T, T], T],
) -> T:
    """`known` has the unknowns' values by name, and keeps those of all that is computed.

    `apply` takes Add, Mul, Div, Min or Max. What Div gets is not negative.
    """

    def factor(atom: Atom) -> T:
        if atom.name not in known:
            one, other = (evaluate(part, known, number, apply) for part in atom.parts)
            known[atom.name] = apply(atom.kind, one, other)
        return known[atom.name]

    if not isinstance(size, Size):
        return number(size)
    if size.name not in known:
        terms = []
        for term, n in reversed(size.terms.items()):
            factors = [*map(factor, term), *([number(n)] if n != 1 or not term else [])]
            terms.append(reduce(lambda one, other: apply("Mul", one, other), factors))
        known[size.name] = reduce(lambda one, other: apply("Add", one, other), terms)
    return known[size.name]


def value_at(size: Dim, values: Mapping[str, int]) -> int:
    return evaluate(size, dict(values), int, lambda kind, one, other: _ON_INTS[kind](one, other))


def name_of(size: Dim) -> str:
    return size.name if isinstance(size, Size) else str(size)


def _terms(size: Dim) -> dict[Term, int]:
    return size.terms if isinstance(size, Size) else {(): int(size)}


def _total(terms: Iterable[tuple[Term, int]]) -> Dim:
    sums = Counter[Term]()
    for term, factor in terms:
        sums[term] += factor
    kept = {term: factor for term, factor in sums.items() if factor}
    return Size(kept) if any(kept) else kept.get((), 0)


def _function(kind: Any, one: Dim, other: Dim, low: float, high: float) -> Size:
    names = [name_of(one), name_of(other)]
    text = f"{kind}{names if kind == 'Div' else sorted(names)}"
    name = "f" + hashlib.sha256(text.encode()).hexdigest()[:16]
    return Size({(Atom(name, kind, [one, other], low, high),): 1})


def exact_quotient(one: Dim, other: Dim) -> Dim | None:
    """Long division, if it leaves no remainder."""
    found: Dim = 0
    lead, divisor = [*_terms(other).items()][-1]
    while one != 0:
        term, factor = [*_terms(one).items()][-1]
        if factor % divisor or Counter(lead) - Counter(term):
            return None
        step = _total([(tuple((Counter(term) - Counter(lead)).elements()), factor // divisor)])
        one, found = one - step * other, found + step
    return found


def divisor_of(size: Dim) -> int:
    """The largest number that is known to divide it."""
    return gcd(*_terms(size).values())


def nominal(size: Dim, unknown: int = 96) -> int:
    """For a cost, which needs a number."""
    return value_at(size, {atom.name: unknown for atom in unknowns([size])})
