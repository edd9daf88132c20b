"""One dispatch: its bindings, workgroups, loads and stores."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from math import prod
from typing import TypeVar

from tuner_service.compiler.emit.tensors import Tensor
from tuner_service.compiler.inject import Replacement
from tuner_service.compiler.text import Writer, commas, signless
from tuner_service.problem.conv import MAX_ELEMENTS
from tuner_service.problem.sizes import Size, is_at_most

from ..host import Cpu
from .arithmetic import VectorBuilder, bits
from .loops import INDEX, Index, Type, variable

_ELEMENTS_PER_WORKGROUP = 16_384
_ANY_SIZE = 64 * MAX_ELEMENTS
_FOLDS_WITHOUT_BALLAST = 2**16

Key = TypeVar("Key")


class Dispatches(Replacement):
    """The function that launches some kernels."""

    def __init__(self, cpu: Cpu) -> None:
        super().__init__()
        self.cpu = cpu


@dataclass(frozen=True)
class Pointer:
    """Into a flat buffer. Adding an index moves it by so many elements."""

    name: str
    type: str
    dtype: str
    offset: Index = 0
    invariant: bool = False
    """Whether equal loads in a region are shared. LLVM alone would load again after a store."""

    def __add__(self, elements: Index) -> "Pointer":
        return replace(self, offset=self.offset + elements)


class Builder(VectorBuilder):
    """A kernel binds the tensors that it asks for, and `dispatch` then launches it on them."""

    def __init__(self, host: Dispatches, *, any_size: bool = False) -> None:
        """With `any_size`, the code does not name its buffers' sizes."""
        super().__init__()
        self.host, self.cpu, self.lanes, self._any_size = host, host.cpu, host.cpu.lanes, any_size
        self.grid = 1, 1, 1
        self.workgroup: Index = 0
        self._inputs: dict[Tensor, Pointer] = {}
        self._outputs: dict[Tensor, Pointer] = {}
        self._counters: Tensor | None = None

    def input(self, tensor: Tensor, dtype: str = "") -> Pointer:
        """With `dtype`, its bytes are viewed as that type."""
        return self._inputs.setdefault(tensor, self._binding(tensor, dtype or tensor.dtype))

    def output(self, shape: Sequence[int], dtype: str = "f32") -> Pointer:
        tensor = Tensor("%result", tuple(shape), dtype)
        return self._outputs.setdefault(tensor, self._binding(tensor, dtype))

    def scratch(self, size: int, dtype: str) -> Pointer:
        """Of 32-bit elements, for each workgroup. Call it after `launch`."""
        tensor = Tensor("%scratch", (size * self.grid[0],), dtype)
        whole = self._outputs.setdefault(tensor, self._binding(tensor, dtype))
        return whole + self.workgroup * size

    def counters(self, size: int) -> Pointer:
        """Of i32, which all workgroups share. They are zero at each launch."""
        self._counters = self.host.tensor("arith.constant dense<0> :", [size], "i32")
        return self.input(self._counters)

    def _binding(self, tensor: Tensor, dtype: str) -> Pointer:
        size = prod(tensor.shape) * bits(tensor.dtype) // bits(dtype)
        elements = (
            f"{_ANY_SIZE if self._any_size or isinstance(size, Size) else size}x{signless(dtype)}"
        )
        # The offset is dynamic because several tensors can share one allocation.
        memref = f"memref<{elements}, strided<[1], offset: ?>>"
        return Pointer(f"%buffer{len(self._inputs) + len(self._outputs)}", memref, dtype)

    def stack(self, label: str, size: int, dtype: str = "f32") -> Pointer:
        """Requests with the same label and size share one allocation."""
        memref = f"memref<{size}x{dtype}>"
        name = self.hoisted(f"memref.alloca() alignment = 64 : {memref}", Type(memref), label)
        return Pointer(name, memref, dtype)

    def launch(self, workgroups: int) -> Index:
        """Sets their number, and gives this one's id."""
        self.grid = workgroups, 1, 1
        if workgroups > 1:
            name = self.hoisted("stream.dispatch.workgroup.id[0] : index", INDEX)
            self.workgroup = variable(name)
        return self.workgroup

    @contextmanager
    def parallel(self, sizes: Sequence[Index], workgroups: int) -> Iterator[list[Index]]:
        """A loop nest that is shared among at most so many workgroups."""
        total = reduce(self.times, sizes or [1])
        parts = min(workgroups, total) if isinstance(total, int) else workgroups
        with self.loop(*self.share(self.launch(parts), parts, total)) as number:
            yield self.delinearize(number, sizes)

    @contextmanager
    def nest(self, sizes: Mapping[Key, int], workgroups: int) -> Iterator[dict[Key, Index]]:
        """As `parallel`, for a short body: only one loop is shared, so nothing is divided."""
        most = {name: n if is_at_most(n, workgroups) else workgroups for name, n in sizes.items()}
        # A fixed size is surer to have work for all.
        shared = max(sizes, key=lambda name: (most[name], isinstance(sizes[name], int)))
        parts = most[shared]
        bounds: dict[Key, tuple[Index, Index]] = {name: (0, size) for name, size in sizes.items()}
        bounds[shared] = self.share(self.launch(parts), parts, sizes[shared])
        with ExitStack() as loops:
            yield {name: loops.enter_context(self.loop(*each)) for name, each in bounds.items()}

    def workgroups_for(self, elements: int, per_thread: int) -> int:
        """For a memory-bound dispatch, where a small tensor does not repay many."""
        most, worth = self.cpu.workgroups(per_thread), -(-elements // _ELEMENTS_PER_WORKGROUP)
        return worth if is_at_most(worth, most) else most

    def base(self, pointer: Pointer) -> Pointer:
        """With its offset precomputed."""
        return replace(pointer, offset=self.precompute(pointer.offset))

    def _address(self, pointer: Pointer) -> str:
        return f"{pointer.name}[{self.index(pointer.offset)}]"

    def load(self, pointer: Pointer, lanes: int = 0, mask: str | None = None) -> str:
        """Masked lanes are zero."""
        address, result = self._address(pointer), Type(pointer.dtype, lanes)
        if mask:
            types = f"{pointer.type}, {self.types[mask]}, {result} into {result}"
            text = f"vector.maskedload {address}, {mask}, {self.splat(0, result)} : {types}"
        elif lanes:
            text = f"vector.load {address} : {pointer.type}, {result}"
        else:
            text = f"memref.load {address} : {pointer.type}"
        return (self.pure if pointer.invariant else self.typed)(text, result)

    def load_repeated(self, pointer: Pointer, lanes: int, count: int = 1) -> str:
        """`count` consecutive elements, repeated over the lanes."""
        if count == 1:
            return self.broadcast(self.load(pointer), lanes)
        return self.shuffle(self.load(pointer, count), (lane % count for lane in range(lanes)))

    def gather(self, pointer: Pointer, stride: int, lanes: int, mask: str | None) -> str:
        offsets = self.vector([lane * stride for lane in range(lanes)], "index")
        mask, zeros = mask or self.vector([1] * lanes, "i1"), self.zeros(lanes, pointer.dtype)
        types = commas([pointer.type, *(self.types[each] for each in (offsets, mask, zeros))])
        text = f"vector.gather {self._address(pointer)} [{offsets}], {mask}, {zeros} : {types}"
        return self.typed(f"{text} into {self.types[zeros]}", self.types[zeros])

    def store(self, value: str, pointer: Pointer, mask: str | None = None) -> None:
        address, own = self._address(pointer), self.types[value]
        if mask:
            types = f"{pointer.type}, {self.types[mask]}, {own}"
            self.line(f"vector.maskedstore {address}, {mask}, {value} : {types}")
        elif own.lanes:
            self.line(f"vector.store {value}, {address} : {pointer.type}, {own}")
        else:
            self.line(f"memref.store {value}, {address} : {pointer.type}")

    def atomic(self, kind: str, pointer: Pointer, operand: Index) -> str:
        """Updates an integer, and gives its old value. MLIR's atomics acquire and release."""
        own = Type(pointer.dtype)
        text = f"memref.atomic_rmw {kind} {self.number(operand, own)}, {self._address(pointer)}"
        return self.typed(f"{text} : ({own}, {pointer.type}) -> {own}", own)

    def prefetch(self, pointer: Pointer) -> None:
        """Into L2."""
        address = self._address(pointer)
        self.line(f"memref.prefetch {address}, read, locality<2>, data : {pointer.type}")

    def multiply_add(self, x: str, w: str, accumulator: str) -> str:
        """The microkernel's instruction."""
        return self.fma(x, w, accumulator)

    def dispatch(self, name: str, *, constant: bool = False, into: Tensor | None = None) -> Tensor:
        """IREE folds a `constant` one at compile time. `into` is an input that it overwrites."""
        self._outputs = dict(sorted(self._outputs.items(), key=lambda each: each[0].name))
        result, *scratch = *filter(None, [into]), *self._outputs
        if constant and prod(result.shape) > _FOLDS_WITHOUT_BALLAST:
            self.input(self.host.ballast(prod(result.shape)))
        return self.host.dispatch(
            name,
            self,
            list(self._inputs),
            result.shape,
            result.dtype,
            constant=constant,
            scratch=sum(each.shape[0] for each in scratch),
            into=into,
            counters=self._counters,
            sizes=list(self.unknowns),
        )

    def function(self, name: str) -> str:
        """With `no_pipeline`, IREE hands it to LLVM as it is."""
        out, buffers = Writer(), [*self._inputs.values(), *self._outputs.values()]
        sizes = (f"{name}: index" for name in self.unknowns.values())
        bindings = commas([*(f"%binding{i}: !stream.binding" for i in range(len(buffers))), *sizes])
        info = "#iree_codegen.translation_info<pipeline = #iree_codegen.no_pipeline>"
        start = self.index(0)
        with out.region(f"func.func @{name}({bindings}) attributes {{translation_info = {info}}}"):
            for (text, *_), value in self._at_entry.items():
                out.line(f"{value} = {text}")
            for i, buffer in enumerate(buffers):
                span = f"stream.binding.subspan %binding{i}[{start}] : !stream.binding"
                out.line(f"{buffer.name} = {span} -> {buffer.type}")
            out.lines(self.text)
            out.line("return")
        return out.text
