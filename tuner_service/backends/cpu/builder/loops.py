"""Index arithmetic and control flow. Whatever is constant is folded as it is written.

Wherever an int stands for a size or a stride, it may be a `Size`, which is read at run time.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial, reduce
from operator import floordiv, mod, mul
from typing import NamedTuple

from tuner_service.compiler.emit.tensors import ON_INDICES
from tuner_service.compiler.text import Writer, commas, signless
from tuner_service.problem.sizes import Size, evaluate, unknowns


class Type(NamedTuple):
    dtype: str
    lanes: int = 0
    """0 for a scalar."""

    def __str__(self) -> str:
        element = signless(self.dtype)
        return f"vector<{self.lanes}x{element}>" if self.lanes else element


INDEX, FLAG = Type("index"), Type("i1")


@dataclass(frozen=True)
class Affine:
    """Multiples of SSA values, plus a constant that ends up as an address's displacement."""

    terms: tuple[tuple[str, int], ...]
    constant: int = 0

    def __add__(self, other: "Index") -> "Affine":
        if not isinstance(other, Affine):
            return Affine(self.terms, self.constant + other)
        return Affine(self.terms + other.terms, self.constant + other.constant)

    def __mul__(self, factor: int) -> "Index":
        terms = tuple((name, each * factor) for name, each in self.terms)
        return Affine(terms, self.constant * factor) if factor else 0

    def __sub__(self, other: "Index") -> "Affine":
        return self + other * -1

    def __rsub__(self, other: int) -> "Index":
        return self * -1 + other

    __radd__, __rmul__ = __add__, __mul__


Index = int | Affine


def variable(name: str) -> Affine:
    return Affine(((name, 1),))


def _split(index: Index) -> tuple[Affine, int]:
    """What is computed at run time, and the displacement."""
    whole = index if isinstance(index, Affine) else Affine((), index)
    rest = whole.constant
    fixed = rest.terms.get((), 0) if isinstance(rest, Size) else rest
    return Affine(whole.terms, rest - fixed), fixed


class LoopBuilder(Writer):
    """A value is its SSA name. The builder knows its type, so callers need not pass it."""

    def __init__(self) -> None:
        super().__init__()
        self.types: dict[str, Type] = {}
        self.unknowns: dict[str, str] = {}
        """By name, the arguments that hold run-time sizes."""
        self._at_entry: dict[tuple[str, Type, str], str] = {}
        self._in_scope: dict[tuple[str, Type], str] = {}

    def typed(self, text: str, result: Type) -> str:
        self.types[name := self.op(text)] = result
        return name

    def pure(self, text: str, result: Type) -> str:
        """An op without side effects, which reuses an equal one that is in scope."""
        if (text, result) not in self._in_scope:
            self._in_scope[text, result] = self.typed(text, result)
        return self._in_scope[text, result]

    def hoisted(self, text: str, result: Type, label: str = "") -> str:
        """An op at the function's entry. Equal ones with equal labels are shared."""
        name = self._at_entry.setdefault((text, result, label), f"%c{len(self._at_entry)}")
        self.types[name] = result
        return name

    @contextmanager
    def region(self, head: str, tail: str = "") -> Iterator[None]:
        outside = self._in_scope.copy()
        with super().region(head, tail):
            yield
        self._in_scope = outside

    def index(self, index: Index) -> str:
        if isinstance(index, int):
            return self.hoisted(f"arith.constant {index} : index", INDEX)
        terms, fixed = _split(index)
        parts = [v if c == 1 else self._arith("muli", v, self.index(c)) for v, c in terms.terms]
        parts += [self._run_time(terms.constant)] if terms.constant else []
        parts += [self.index(fixed)] if fixed else []
        return reduce(partial(self._arith, "addi"), parts)

    def _run_time(self, size: int) -> str:
        def apply(kind: str, one: str, other: str) -> str:
            return self.hoisted(f"arith.{ON_INDICES[kind]} {one}, {other} : index", INDEX)

        self.unknowns |= {atom.name: f"%{atom.name}" for atom in unknowns([size])}
        self.types |= dict.fromkeys(self.unknowns.values(), INDEX)
        return evaluate(size, self.unknowns.copy(), self.index, apply)

    def as_index(self, value: str) -> Index:
        """Of a scalar integer that is not negative. A condition gives 1 or 0."""
        cast = f"arith.index_castui {value} : {self.types[value]} to index"
        return variable(self.pure(cast, INDEX))

    def precompute(self, index: Index) -> Index:
        """Evaluates it here, once for all the addresses that start from it."""
        if isinstance(index, int):
            return index
        terms, fixed = _split(index)
        return variable(self.index(terms)) + fixed

    def _arith(self, name: str, one: str, other: str) -> str:
        return self.pure(f"arith.{name} {one}, {other} : index", INDEX)

    def _binary(self, name: str, fold: Callable[[int, int], int], a: Index, b: Index) -> Index:
        if isinstance(a, int) and isinstance(b, int):
            return fold(a, b)
        return variable(self._arith(name, self.index(a), self.index(b)))

    def times(self, one: Index, other: Index) -> Index:
        if not isinstance(other, Affine):
            return one * other
        return other * one if not isinstance(one, Affine) else self._binary("muli", mul, one, other)

    def min(self, one: Index, other: Index) -> Index:
        return self._binary("minsi", min, one, other)

    def max(self, one: Index, other: Index) -> Index:
        return self._binary("maxsi", max, one, other)

    def floordiv(self, number: Index, divisor: Index) -> Index:
        """Of a number that is not negative, as are `ceildiv` and `mod`."""
        return number if divisor == 1 else self._binary("divui", floordiv, number, divisor)

    def ceildiv(self, number: Index, divisor: int) -> Index:
        return self.floordiv(number + divisor - 1, divisor)

    def mod(self, number: Index, divisor: Index) -> Index:
        return 0 if divisor == 1 else self._binary("remui", mod, number, divisor)

    def delinearize(self, number: Index, sizes: Sequence[Index]) -> list[Index]:
        """Its coordinates in a row-major array of these sizes."""
        found = []
        for size in reversed(sizes):
            found.append(self.mod(number, size))
            number = self.floordiv(number, size)
        return found[::-1]

    def share(self, part: Index, parts: Index, size: Index) -> tuple[Index, Index]:
        """The bounds of one of nearly equal parts of a range."""
        start, end = (self.floordiv(self.times(each, size), parts) for each in (part, part + 1))
        return start, end

    def taps_before(self, edge: Index, spacing: int, taps: Index) -> Index:
        """How many of the positions 0, spacing, 2 * spacing... lie below `edge`."""
        return self.min(self.ceildiv(self.max(edge, 0), spacing), taps)

    def in_bounds(self, *bounded: tuple[Index, Index]) -> str:
        """Whether each number is at least zero and below its limit."""
        checks = [
            self.pure(f"arith.cmpi ult, {self.index(number)}, {self.index(limit)} : index", FLAG)
            for number, limit in bounded
        ]
        return reduce(lambda one, other: self.pure(f"arith.andi {one}, {other} : i1", FLAG), checks)

    @contextmanager
    def loop(self, start: Index, end: Index, step: int = 1) -> Iterator[Index]:
        if isinstance(start, int) and isinstance(end, int) and 0 < end - start <= step:
            yield start
            return
        counter = self._argument(INDEX)
        with self.region(f"scf.for {counter} = {self._range(start, end, step)}"):
            yield variable(counter)

    def fold(
        self,
        bounds: tuple[Index, Index],
        values: Sequence[str],
        body: Callable[[Index, list[str]], Sequence[str]],
        step: int = 1,
    ) -> list[str]:
        """A loop whose body takes the counter and the values, and returns the next values."""
        start, end = bounds
        if isinstance(start, int) and isinstance(end, int) and end - start <= step:
            return list(body(start, list(values)) if end > start else values)
        counter, carried = self._argument(INDEX), [self._argument(self.types[v]) for v in values]
        pairs = commas(map("{} = {}".format, carried, values))
        head = f"scf.for {counter} = {self._range(start, end, step)} iter_args({pairs})"
        return self._with_results(head, values, lambda: body(variable(counter), carried))

    def _argument(self, kind: Type) -> str:
        self.types[name := self.name()] = kind
        return name

    def _range(self, start: Index, end: Index, step: int) -> str:
        return f"{self.index(start)} to {self.index(end)} step {self.index(step)}"

    def _with_results(
        self, head: str, like: Sequence[str], body: Callable[[], Sequence[str]]
    ) -> list[str]:
        name, types = self.name(), [self.types[value] for value in like]
        with self.region(f"{name}:{len(types)} = {head} -> ({commas(types)})"):
            self.line(f"scf.yield {commas(body())} : {commas(types)}")
        results = {f"{name}#{i}": each for i, each in enumerate(types)}
        self.types |= results
        return list(results)

    def when(self, condition: str | None) -> AbstractContextManager[None]:
        """None always holds."""
        return self.region(f"scf.if {condition}") if condition else nullcontext()

    def otherwise(self) -> AbstractContextManager[None]:
        return self.region("else")

    def choose(
        self, condition: str, then: Callable[[], Sequence[str]], otherwise: Sequence[str]
    ) -> list[str]:
        results = self._with_results(f"scf.if {condition}", otherwise, then)
        with self.otherwise():
            self.line(f"scf.yield {commas(otherwise)} : {commas(map(self.types.get, results))}")
        return results

    def peel(self, start: Index, size: int, tile: int, write: Callable[[int], None]) -> None:
        """Calls with the size of the tile at `start`. A partial last one gets its own code."""
        if isinstance(start, int) or size % tile == 0 or size < tile:
            write(min(tile, size - start if isinstance(start, int) else size))
            return
        with self.when(self.in_bounds((start, size - size % tile))):
            write(tile)
        with self.otherwise():
            write(size % tile)

    def tiles(
        self,
        start: Index,
        count: Index,
        size: int,
        tile: int,
        write: Callable[[Index, Index, int], None],
    ) -> None:
        """Over `count` of a row's `size` elements. Gives each tile's number, offset and size."""
        if isinstance(size, Size):
            for first, end, step in self.ladder(count, tile, 2):
                with self.loop(first, end, step) as offset:
                    write(self.floordiv(offset, tile), offset, step)
            return
        with self.loop(0, self.ceildiv(count, tile)) as i:
            self.peel(start + i * tile, size, tile, partial(write, i, i * tile))

    def ladder(self, size: Index, step: int, ratio: int = 4) -> Iterator[tuple[Index, Index, int]]:
        """Loops that cover a range. At a run-time size, ever smaller steps take the rest."""
        start: Index = 0
        while True:
            end = size if step == 1 else self.precompute(size - self.mod(size - start, step))
            if end != start:
                yield start, end, step
            if step == 1 or end == size:
                return
            rest = size - end
            start, step = end, rest if isinstance(rest, int) else -(-step // ratio)

    def strip_mine(self, size: int, lanes: int, write: Callable[[Index, int], None]) -> None:
        """Calls with the start and the lanes of each vector of a row, the remainder last."""
        for start, end, step in self.ladder(size, lanes):
            with self.loop(start, end, step) as at:
                write(at, step)
