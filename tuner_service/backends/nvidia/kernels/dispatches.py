"""A computation's dispatches in order, and the spec entries that launch them with inline PTX."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from tuner_service.compiler.emit.steps import apply_steps
from tuner_service.compiler.emit.tensors import Tensor
from tuner_service.compiler.inject import arguments_of, inject, operands_of, result_of, whole_entry
from tuner_service.compiler.root import Root
from tuner_service.compiler.text import MARKER, commas
from tuner_service.compiler.workspace import Workspace
from tuner_service.problem import Conv
from tuner_service.problem.dtypes import accumulator
from tuner_service.problem.keys import simplest
from tuner_service.problem.sizes import is_static
from tuner_service.records import Entry

from .computation import PART, Computation, Output
from .copies import copy_kernel
from .cuda import CudaKernel
from .indexing import Array, same_place, tiles
from .ptx import PtxKernel

_OPAQUE = "complex<f32>"
"""For tensors that only our kernels read. IREE cannot evaluate this type, so it runs a constant
filter's copy at load time, and does not try to run it on the CPU while it compiles."""


Kernel = PtxKernel | CudaKernel


@dataclass(frozen=True)
class Dispatch:
    name: str
    kernel: Kernel
    inputs: Sequence[int]
    """Positions among the operands, the tensors of the steps, and the dispatches' results."""
    result: Array
    has_input_steps: bool = False
    """Then the input's tensors come ahead of the epilogue's."""


def dispatches(
    given: Computation,
    staged: Computation,
    name: str,
    kernel: Kernel,
    packing: tuple[Kernel, Array] | None = None,
) -> list[Dispatch]:
    """The kernel computes `staged`, whose operands may be copies and whose result may be parts.

    With `packing`, the kernel's third input is the packed filter. The last one gives the result.
    """
    result, start = given.arrays[2], 2 + len(staged.input_extras)
    extras, found = range(start, start + len(given.extras)), list[Dispatch]()

    def add(name: str, kernel: Kernel, inputs: Sequence[int], array: Array) -> int:
        found.append(Dispatch(name, kernel, inputs, array, bool(staged.input_steps)))
        return extras.stop + len(found) - 1

    operands = [
        i if new is old else add(f"copy_{i}", _copy(old, new), [i], new)
        for i, old, new in zip(range(2), given.arrays, staged.arrays, strict=False)
    ]
    operands += range(2, start)
    if packing:
        operands.append(add("pack", packing[0], operands[1:], packing[1]))
    if PART in (parts := staged.arrays[2]).axes:
        partial = add(name, kernel, operands, parts)
        output = given.output(same_place(result), result.axes)
        add("finish", copy_kernel(parts, result.axes, output), [partial, *extras], result)
    else:
        add(name, kernel, [*operands, *extras], result)
    return found


def _copy(old: Array, new: Array) -> Kernel:
    view = new.view(same_place(new), new.axes)
    return copy_kernel(old, new.axes, Output([view], (), accumulator(old.dtype)))


def root_entry(root: Root, sequence: Sequence[Dispatch]) -> Entry:
    """Replaces the root op alone."""
    out, arguments = Launcher(), operands_of(root)
    start = arguments[2]
    with out.function(arguments, start):
        sums = out.compute(sequence, arguments[:2], start)
        out.give(out.added(sums, start))
    return inject(root, out.text)


def problem_entry(conv: Conv, sequence: Sequence[Dispatch]) -> Entry:
    """Replaces the whole problem."""
    out, arguments, result = Launcher(), arguments_of(conv), result_of(conv)
    with out.function(arguments, result):
        out.give(out.convolve_with(sequence, simplest(conv), arguments, result))
    return whole_entry(conv, out.text)


class Launcher(Workspace):
    def convolve_with(
        self, sequence: Sequence[Dispatch], conv: Conv, arguments: Sequence[Tensor], result: Tensor
    ) -> Tensor:
        (x, w, *rest), (source, weights, _) = arguments, conv.operands
        count = sum(bool(step.tensor) for step in source.steps)
        own, extras = rest[:count], iter(rest[count:])
        if source.steps and not sequence[0].has_input_steps:
            x, own = apply_steps(self, source, self.reshape(x, source.shape), iter(own)), []
        w = apply_steps(self, weights, self.reshape(w, weights.shape), extras)
        return self.compute(sequence, [x, w, *own, *extras], result)

    def compute(self, sequence: Sequence[Dispatch], inputs: Sequence[Tensor], y: Tensor) -> Tensor:
        """A result that lies in wider rows is written into `y`. Otherwise only its shape counts."""
        tensors = list(inputs)
        sources = list(inputs)  # For each tensor, the first input that it is computed from.
        for each in sequence:
            result = Tensor(self.name(), y.shape, each.result.dtype)
            if each is not sequence[-1]:
                result = Tensor(result.name, (tiles(each.result.bytes, 8),), _OPAQUE)
            read = [tensors[position] for position in each.inputs]
            self._launch(each, read, result, y if each.result.rows else None)
            sources.append(sources[each.inputs[0]])
            is_kept = each is not sequence[-1] and is_static(result.shape)
            tensors.append(self.keep(result, sources[-1]) if is_kept else result)
        return tensors[-1]

    def _launch(
        self, each: Dispatch, inputs: Sequence[Tensor], result: Tensor, into: Tensor | None
    ) -> None:
        name, kernel = f"{MARKER}_{each.name}", each.kernel
        code = f'path = "{name}.ptx", data = {json.dumps(kernel.text(name))}'
        sizes = [
            self.op(f"arith.index_cast {self.sizes[n]} : index to i32") for n in kernel.unknowns
        ]
        tensors, grid = [*inputs, *filter(None, [into])], self.size(kernel.workgroups)
        names = commas([*sizes, *(tensor.name for tensor in tensors)])
        types = commas([*["i32"] * len(sizes), *map(self.sized, tensors)])
        given = f"{into.name} as {self.sized(result)}" if into else self.sized(result)
        call = f'hal.dispatch.extern "{name}"[{grid}]({names}) : ({types}) -> {given}'
        count = "count(%_: !hal.device, %workgroups: index) -> (index, index, index)"
        with self.region(f"{result.name} = {call} {count}"):
            one = self.constant(1, "index")
            self.line(f"hal.return %workgroups, {one}, {one} : index, index, index")
        flags = [", ReadOnly"] * len(inputs) + [""]
        bindings = commas(f"#hal.pipeline.binding<storage_buffer{each}>" for each in flags)
        self.line(
            f"layout(#hal.pipeline.layout<constants = {len(sizes)}, bindings = [{bindings}]>) "
            'objects({#hal.executable.target<"cuda", "cuda-nvptx-fb"> ordinal(0) = '
            f"[#hal.executable.object<{{{code}}}>]}}) "
            f"<{{workgroup_size = [{kernel.threads} : index, 1 : index, 1 : index], "
            f"workgroup_local_memory = {kernel.shared_bytes} : index}}>"
        )
