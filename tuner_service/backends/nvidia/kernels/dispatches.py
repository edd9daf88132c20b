"""A computation as kernels in a row: copies, the main one, and the end of a split sum."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tuner_service.problem.dtypes import accumulator

from .computation import Computation, Output
from .copies import copy_kernel, same_place
from .depthwise import Patch, depthwise_kernel, with_vectors
from .indexing import Array
from .multiply import Tiling, multiply_kernel
from .plan import make_plan
from .ptx import Ptx

Point = Tiling | Patch


@dataclass(frozen=True)
class Dispatch:
    name: str
    kernel: Ptx
    inputs: Sequence[int]
    """Positions among the two operands, the steps' tensors, and then the dispatches' results."""
    result: Array


def dispatches(given: Computation, point: Point) -> list[Dispatch]:
    """The last one gives the result."""
    result, extras = given.arrays[2], range(2, 2 + len(given.extras))
    found: list[Dispatch] = []

    def add(name: str, kernel: Ptx, inputs: Sequence[int], array: Array) -> int:
        found.append(Dispatch(name, kernel, inputs, array))
        return extras.stop + len(found) - 1

    if isinstance(point, Tiling):
        plan = make_plan(given)
        staged, parts = plan.computation, point.split_k
        inner = staged.into_parts(plan.sum_axes, parts) if parts > 1 else staged
        name, kernel = "multiply", multiply_kernel(replace(plan, computation=inner), point)
    else:
        inner = staged = with_vectors(given)
        if staged.view(staged.products[0], 2).offset["G"] > 1:
            inner = staged.into_parts(result.ending_in("G").axes, 1)
        name, kernel = "depthwise", depthwise_kernel(inner, point)
    operands = [
        i if new is old else add(f"copy_{i}", _copy(old, new), [i], new)
        for i, old, new in zip(range(2), given.arrays, staged.arrays, strict=False)
    ]
    if inner is staged:
        add(name, kernel, [*operands, *extras], result)
    else:
        partial = add(name, kernel, operands, inner.arrays[2])
        output = given.output(same_place(result), result.axes)
        add("finish", copy_kernel(inner.arrays[2], result.axes, output), [partial, *extras], result)
    return found


def _copy(old: Array, new: Array) -> Ptx:
    view = new.view(same_place(new), new.axes)
    return copy_kernel(old, new.axes, Output([view], (), accumulator(old.dtype)))
