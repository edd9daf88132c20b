"""Ops on whole tensors."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from typing import Literal

from tuner_service.problem.sizes import Size, evaluate, is_static

from ..text import Writer, affine_map, commas, shaped, signless


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    dtype: str

    @property
    def type(self) -> str:
        return shaped("tensor", self.shape, self.dtype)

    @property
    def element(self) -> str:
        return signless(self.dtype)


Axes = Sequence[int]


ON_INDICES = {"Add": "addi", "Mul": "muli", "Div": "divui", "Min": "minsi", "Max": "maxsi"}


class TensorWriter(Writer):
    def __init__(self) -> None:
        super().__init__()
        self.sizes: dict[str, str] = {}
        """By name, the indices that hold run-time sizes. The unknowns must be put here first."""

    @contextmanager
    def region(self, head: str, tail: str = "") -> Iterator[None]:
        outside = self.sizes.copy()
        with super().region(head, tail):
            yield
        self.sizes = outside

    def size(self, size: int) -> str:
        """As an index."""

        def apply(kind: str, one: str, other: str) -> str:
            return self.op(f"arith.{ON_INDICES[kind]} {one}, {other} : index")

        return evaluate(size, self.sizes, lambda n: self.constant(n, "index"), apply)

    def listed(self, sizes: Sequence[int | str]) -> str:
        """Fixed sizes, run-time ones and indices, as a slice or a padding takes them."""
        return f"[{commas(self.size(n) if isinstance(n, Size) else n for n in sizes)}]"

    def dynamic(self, shape: Sequence[int]) -> str:
        return commas(self.size(size) for size in shape if isinstance(size, Size))

    def sized(self, tensor: Tensor) -> str:
        """Its type with its run-time sizes, as the flow dialect takes it."""
        return tensor.type + (
            "" if is_static(tensor.shape) else f"{{{self.dynamic(tensor.shape)}}}"
        )

    def tensor(self, text: str, shape: Sequence[int], dtype: str) -> Tensor:
        """`text` ends where the result's type begins."""
        return Tensor(self.op(f"{text} {shaped('tensor', shape, dtype)}"), tuple(shape), dtype)

    def empty(self, shape: Sequence[int], dtype: str) -> Tensor:
        return self.tensor(f"tensor.empty({self.dynamic(shape)}) :", shape, dtype)

    def zeros(self, shape: Sequence[int], dtype: str) -> Tensor:
        return self.full(shape, dtype, 0)

    def full(self, shape: Sequence[int], dtype: str, value: float) -> Tensor:
        item, empty = self.constant(value, dtype), self.empty(shape, dtype)
        text = f"linalg.fill ins({item} : {empty.element}) outs({empty.name} : {empty.type}) ->"
        return self.tensor(text, shape, dtype)

    def reshape(self, source: Tensor, shape: Sequence[int]) -> Tensor:
        if source.shape == tuple(shape):
            return source
        if not is_static((*source.shape, *shape)):
            result = Tensor("", tuple(shape), source.dtype)
            text = (
                f"flow.tensor.reshape {source.name} : {self.sized(source)} -> {self.sized(result)}"
            )
            return Tensor(self.op(text), result.shape, result.dtype)
        if (groups := _reassociation(shape, source.shape)) is not None:
            text = f"tensor.collapse_shape {source.name} {groups} : {source.type} into"
        elif (groups := _reassociation(source.shape, shape)) is not None:
            text = (
                f"tensor.expand_shape {source.name} {groups} output_shape {list(shape)}"
                f" : {source.type} into"
            )
        else:
            return self.reshape(self.reshape(source, [prod(shape)]), shape)
        return self.tensor(text, shape, source.dtype)

    def fence(self, source: Tensor, side: Literal["start", "end"] = "start") -> Tensor:
        """IREE fuses nothing across it, as at a function's start or end. It is free at run time."""
        text = f"iree_tensor_ext.compute_barrier.{side} {source.name} : {self.sized(source)}"
        return Tensor(self.op(f"{text} -> {source.type}"), source.shape, source.dtype)

    def pad(
        self, source: Tensor, low: Sequence[int], high: Sequence[int], value: float = 0
    ) -> Tensor:
        if not any((*low, *high)):
            return source
        shape = tuple(map(sum, zip(low, source.shape, high, strict=True)))
        item, result = self.constant(value, source.dtype), Tensor(self.name(), shape, source.dtype)
        sides = f"low{self.listed(low)} high{self.listed(high)}"
        with self.region(
            f"{result.name} = tensor.pad {source.name} {sides}", f": {source.type} to {result.type}"
        ):
            self.line(f"^bb0({commas(f'{self.name()}: index' for _ in shape)}):")
            self.line(f"tensor.yield {item} : {source.element}")
        return result

    def slice(
        self,
        source: Tensor,
        offsets: Sequence[int | str],
        shape: Sequence[int],
        steps: Sequence[int] = (),
    ) -> Tensor:
        if source.shape == tuple(shape):
            return source
        box = " ".join(map(self.listed, (offsets, shape, steps or [1] * len(shape))))
        text = f"tensor.extract_slice {source.name}{box} : {source.type} to"
        return self.tensor(text, shape, source.dtype)

    def insert(self, part: Tensor, whole: Tensor, offsets: Sequence[int | str]) -> Tensor:
        box = " ".join(map(self.listed, (offsets, part.shape, [1] * len(offsets))))
        text = f"tensor.insert_slice {part.name} into {whole.name}{box} : {part.type} into"
        return self.tensor(text, whole.shape, whole.dtype)

    def generic(
        self,
        inputs: Sequence[Tensor],
        output: Tensor,
        maps: Sequence[str],
        reductions: Sequence[bool],
        body: Callable[..., str],
        attributes: str = "",
    ) -> Tensor:
        """`body` gets one element of each input and of the output, and returns the new one."""
        result = Tensor(self.name(), output.shape, output.dtype)
        kinds = commas('"reduction"' if reduces else '"parallel"' for reduces in reductions)
        head = (
            f"{result.name} = linalg.generic "
            f"{{indexing_maps = [{commas(maps)}], iterator_types = [{kinds}]}} "
            f"{operands('ins', inputs)}{operands('outs', [output])}"
            f"{attributes and f'attrs = {{{attributes}}}'}"
        )
        with self.region(head.rstrip(), f"-> {output.type}"):
            elements = {self.name(): tensor.element for tensor in (*inputs, output)}
            self.line(f"^bb0({commas(f'{name}: {dtype}' for name, dtype in elements.items())}):")
            self.line(f"linalg.yield {body(*elements)} : {output.element}")
        return result

    def map(
        self,
        inputs: Sequence[tuple[Tensor, Axes]],
        output: Tensor,
        body: Callable[..., str],
        reductions: int = 0,
    ) -> Tensor:
        """A generic over the output's axes, then the reductions. Inputs name their loops."""
        rank = len(output.shape)
        loops = [*(axes for _, axes in inputs), range(rank)]
        maps = [affine_map(rank + reductions, (f"d{axis}" for axis in axes)) for axes in loops]
        kinds = [False] * rank + [True] * reductions
        return self.generic([tensor for tensor, _ in inputs], output, maps, kinds, body)

    def transpose(self, source: Tensor, order: Axes) -> Tensor:
        shape = [source.shape[axis] for axis in order]
        moved = [axis for axis in order if source.shape[axis] != 1]
        if moved == sorted(moved):
            return self.reshape(source, shape)
        loops = [order.index(axis) for axis in range(len(order))]
        return self.map([(source, loops)], self.empty(shape, source.dtype), lambda item, _: item)

    def positions(self, rank: int) -> list[str]:
        return [self.op(f"linalg.index {axis} : index") for axis in range(rank)]

    def extract(self, source: Tensor, position: Sequence[str]) -> str:
        return self.op(f"tensor.extract {source.name}[{commas(position)}] : {source.type}")


def operands(keyword: str, tensors: Sequence[Tensor]) -> str:
    names, types = commas(t.name for t in tensors), commas(t.type for t in tensors)
    return f"{keyword}({names} : {types}) " if tensors else ""


def _reassociation(coarse: Sequence[int], fine: Sequence[int]) -> list[list[int]] | None:
    """Which axes of `fine` make up each axis of `coarse`, if it is a plain merge of them."""
    groups: list[list[int]] = []
    axes = list(range(len(fine)))
    for size in coarse:
        groups.append([])
        while axes and (not groups[-1] or prod(fine[axis] for axis in groups[-1]) < size):
            groups[-1].append(axes.pop(0))
        if not groups[-1] or prod(fine[axis] for axis in groups[-1]) != size:
            return None
    if groups:
        groups[-1] += axes
    return groups
