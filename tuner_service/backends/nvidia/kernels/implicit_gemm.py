"""Maps a computation onto the tensor cores: layout copies, and the loops of M, N and K."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import prod
from typing import Literal

from tuner_service.problem.dtypes import BYTES
from tuner_service.problem.sizes import nominal

from .computation import Computation, Product
from .indexing import run_length, vector_width
from .ptx import VECTOR_BYTES

Order = Literal["rows", "columns"]
"""Consecutive tiles lie in one row of the result, or in one column."""

SECTOR_BYTES = 32
_PRODUCTS_PER_BYTE = 60
"""Multiply-adds in the time of moving one byte."""
_LAUNCH_BYTES = 4_000_000


@dataclass(frozen=True)
class ImplicitGemm:
    computation: Computation
    """On the operands as they are after their copies, and with loops that cover their padding."""
    sources: tuple[int, int]
    """Which operand gives the rows of the result's tiles, and which the columns."""
    m: str
    n: str
    k: str
    """Loops, the outermost first."""
    along_k: tuple[bool, ...]
    """For each operand, whether its vectors run along the reduction."""

    @cached_property
    def store_share(self) -> float:
        """The used fraction of the sectors that a row of the result touches."""
        first = self.computation.products[0]
        view = self.computation.view(first, 2)
        return min(
            nominal(run_length(first.sizes(self.n), view)) * view.item_bytes / SECTOR_BYTES, 1
        )

    def side(self, position: int) -> str:
        """The loops of the result that this operand has."""
        return (self.m, self.n)[self.sources.index(position)]

    def split(self, parts: int) -> "ImplicitGemm":
        """For split-K, with partial sums that are contiguous along N."""
        if parts == 1:
            return self
        first, result = self.computation.products[0], self.computation.arrays[2]
        inner = [name for name in self.n if first.loops[name] != 1][-1:]
        for axis in (axis for name in inner for axis, f in first.indices[2].items() if name in f):
            result = result.ending_in(axis)
        return replace(self, computation=self.computation.into_parts(result.axes, parts))


def implicit_gemm(given: Computation) -> ImplicitGemm:
    def cost(gemm: ImplicitGemm) -> float:
        copies = given.copies(gemm.computation)
        moved = sum(_LAUNCH_BYTES + old.bytes + 2 * new.bytes for old, new in copies)
        work = sum(prod(each.loops.values()) for each in gemm.computation.products)
        stored = nominal(given.arrays[2].bytes) / gemm.store_share
        return nominal(moved) + stored + nominal(work) / _PRODUCTS_PER_BYTE

    copied = (both for one in _with_copies(given, 0) for both in _with_copies(one, 1))
    return min((gemm for each in copied for gemm in _mappings(each)), key=cost)


def with_copy(given: Computation, position: int, axis: str, loop: str) -> Computation:
    """That operand has the axis last, and padded to whole vectors."""
    array = given.arrays[position]
    array = array.ending_in(axis, VECTOR_BYTES // BYTES[array.dtype])
    return given.with_array(position, array).with_loop(loop, array.axes[axis])


def _with_copies(given: Computation, position: int) -> Iterator[Computation]:
    yield given
    first = given.products[0]
    for axis, form in first.indices[position].items():
        if axis == "G" or len(form) > 1:
            continue
        [loop] = form
        copied = with_copy(given, position, axis, loop)
        # The padding's zeros would meet real elements of a sliding operand, which may be infinite.
        slides = any(
            loop in each and len(each) > 1 for each in first.indices[1 - position].values()
        )
        if not slides or copied.products[0].loops[loop] == first.loops[loop]:
            yield copied


def _mappings(computation: Computation) -> Iterator[ImplicitGemm]:
    first = computation.products[0]
    lhs, rhs, result = (first.used_by(position) - {"G"} for position in range(3))

    def ordered(loops: set[str], position: int) -> str:
        index, axes = first.indices[position], computation.arrays[position].axes
        return "".join(name for axis in axes for name in index[axis] if name in loops)

    # `ldmatrix` transposes only 16-bit elements.
    ways = (True, False) if BYTES[computation.arrays[0].dtype] == 2 else (True,)
    for along_k in product(ways, repeat=2):
        k = ordered(lhs & rhs, along_k.index(True) if any(along_k) else 0)
        sides = [ordered(own & result, 2 if along_k[i] else i) for i, own in enumerate((lhs, rhs))]
        summed = [each for each in computation.products if each.size(k)]
        if all(
            has_vectors(computation, each, i, k if along_k[i] else sides[i])
            for i in range(2)
            for each in summed
        ):
            for rows, columns in ((0, 1), (1, 0)):
                yield ImplicitGemm(
                    computation, (rows, columns), sides[rows], sides[columns], k, along_k
                )


def has_vectors(computation: Computation, each: Product, position: int, loops: str) -> bool:
    view = computation.view(each, position)
    return vector_width(each.sizes(loops), view) == view.lanes
