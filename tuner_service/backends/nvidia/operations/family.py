"""What the families of the ops between layers share. A loop is named after its axis's number."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import gcd, prod
from typing import ClassVar

from tuner_service.codegen.calls import NodeFamily, Op, Point
from tuner_service.codegen.table import Domains
from tuner_service.graph.graph import FLOATS, Node, Value
from tuner_service.problem.sizes import divisor_of, nominal

from ..kernels.chip import GLOBAL_RATE, LOAD_LATENCY, Chip
from ..kernels.dispatches import Dispatch
from ..kernels.epilogue import PtxMath
from ..kernels.indexing import ONE, Array, Form, Place, Sizes, View, digits, merged, tiles
from ..kernels.ptx import Condition, PtxKernel
from ..kernels.values import inside, load, store

LOWEST = -3.4028234e38


def loops_of(shape: Sequence[int]) -> Sizes:
    return {str(axis): size for axis, size in enumerate(shape)}


def array_of(value: Value) -> Array:
    return Array(loops_of(value.shape), value.dtype, value.rows)


def view_of(value: Value, loops: Sizes, index: Mapping[str, Form] = {}) -> View:
    """An axis that `index` leaves out follows the loop of its name, or with size 1 repeats."""
    own = {axis: {axis: 1} if size != 1 else {} for axis, size in loops_of(value.shape).items()}
    return array_of(value).view({**own, **index}, loops)


@dataclass(frozen=True)
class Vector:
    """A thread's elements: so many from a place on, along one loop."""

    place: Place
    along: str
    width: int
    when: Condition


def vectorized(
    loops: Sizes, views: Sequence[View], apart: Sequence[Form] = ()
) -> tuple[Sizes, int]:
    """The loops, merged, and a width of 16 bytes of the narrowest view if their last one allows.

    No vector runs along a loop that a bound or one of the other forms has.
    """
    apart = [*apart, *(form for view in views for form, _ in view.bounds)]
    runs = merged(loops, [*(view.offset for view in views), *apart]) or {"_": 1}
    along, size = list(runs.items())[-1]
    lanes = 1 if any(form.get(along) for form in apart) else max(view.lanes for view in views)
    return runs, gcd(lanes, divisor_of(size))


class OperationKernel(PtxKernel):
    def __init__(self, inputs: int, threads: int) -> None:
        super().__init__(inputs, threads)
        self.math, self.is_aligned = PtxMath(self, "f32"), False

    @contextmanager
    def vectors(
        self, loops: Sizes, views: Sequence[View], apart: Sequence[Form] = ()
    ) -> Iterator[Vector]:
        """One for each thread."""
        runs, width = vectorized(loops, views, apart)
        count = prod(runs.values()) // width
        with self.task(tiles(count, self.threads)) as workgroup:
            number = workgroup * self.threads + self.thread
            when = self.below(number, count) if count % self.threads else None
            yield Vector(digits(number * width, runs), list(runs)[-1], width, when)

    def fetch(self, position: int, view: View, at: Vector) -> list[str]:
        """Zeros outside the view's bounds."""
        pointer, when = self.pointers[position], inside(self, view, at.place, at.when)
        if not view.offset.get(at.along):
            return load(self, pointer, view, at.place, 1, when) * at.width
        pieces = self._pieces(view, at)
        return [item for place, n in pieces for item in load(self, pointer, view, place, n, when)]

    def put(self, view: View, at: Vector, items: Sequence[str]) -> None:
        for i, (place, n) in enumerate(self._pieces(view, at)):
            store(self, self.pointers[-1], view, place, items[i * n : (i + 1) * n], at.when)

    def _pieces(self, view: View, at: Vector) -> Iterator[tuple[Place, int]]:
        """The widest aligned accesses that cover the vector."""
        step, size = view.offset.get(at.along), 1
        if self.is_aligned and step == 1:
            # A merged loop's other parts have no place of their own.
            others = (view.offset.get(name, 0) for name in (*at.place, ONE) if name != at.along)
            size = gcd(at.width, view.lanes, *map(divisor_of, others))
        for i in range(0, at.width, size):
            yield at.place | {at.along: at.place[at.along] + i}, size


class OperationFamily(NodeFamily[Op, Dispatch]):
    dtypes: ClassVar[Sequence[str]] = FLOATS
    takes_rows = True

    def __init__(self, node: Node, chip: Chip) -> None:
        super().__init__(node)
        self.chip, self.loops = chip, loops_of(node.output.shape)

    def domains(self) -> Domains:
        return {"threads": (256, 128, 64)}

    def cost(self, point: Point) -> float:
        """Cycles. Small workgroups spread a small tensor over the card, but each costs a start."""
        size = 16 * point["threads"]
        rounds = tiles(tiles(nominal(array_of(self.op.output).bytes), size), self.chip.units)
        return LOAD_LATENCY + rounds * (2 * size / GLOBAL_RATE + 8)

    def emit(self, point: Point) -> Dispatch:
        node = self.op
        name, inputs = type(self.operation).__name__.lower(), range(len(node.inputs))
        return Dispatch(name, self.kernel(point), inputs, array_of(node.output))

    def kernel(self, point: Point) -> PtxKernel:
        out = OperationKernel(len(self.op.inputs), point["threads"])
        with out.if_unaligned():
            self.write(out, point)
        out.is_aligned = True
        self.write(out, point)
        return out

    def write(self, out: OperationKernel, point: Point) -> None:
        """Once for tensors that are aligned to 16 bytes, and once for any others."""
        raise NotImplementedError
