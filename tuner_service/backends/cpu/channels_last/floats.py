"""A float layer, and how its kernels read the source, pack the filter and store the result."""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Self

from tuner_service.compiler.emit.steps import apply_steps
from tuner_service.compiler.emit.tensors import Tensor
from tuner_service.compiler.root import Root
from tuner_service.graph.graph import Value
from tuner_service.problem import Conv, Operand, Step
from tuner_service.records import Knobs

from ..builder import Builder, Dispatches, Index, Pointer, Type
from ..copies import scalar_copy, vector_copy
from ..host import Cpu
from .geometry import Geometry, Strides
from .schemes import SCHEMES

FusedOps = list[tuple[Step, Tensor | None]]


class FloatLayer:
    """What the families need to know of a problem. With `root`, only that op is replaced."""

    def __init__(self, conv: Conv, geometry: Geometry, cpu: Cpu, root: Root | None = None) -> None:
        self.conv, self.geometry, self.cpu, self.root = conv, geometry, cpu, root
        self.knobs: Knobs = {}
        self.schemes = SCHEMES
        self.needs_conversion = conv.dtype != "f32" or bool(geometry.conv.input_ops)
        self.instructions_per_product = 1
        self.has_no_fallback = False
        """Then even a kernel that leaves most lanes idle will do."""
        self.copied: tuple[Operand | None, Operand | None] = None, None
        """The source and the result, where `geometry` is that of their transposed copies."""
        self.copy_cycles = 0.0


class FloatKernel(Builder):
    """It accumulates in f32. The loops of each family call it for all that depends on types."""

    dtype = "f32"
    """Of staged inputs, packed filters and accumulators."""
    values: tuple[Value, Value] | None = None
    """The source and the result in a model, where they may lie in wider rows."""
    source_at: Pointer | None = None
    result_at: Pointer | None = None
    """In place of the dispatch's own tensors."""

    def __init__(
        self, host: Dispatches, layer: FloatLayer, arguments: Sequence[Tensor], result: Tensor
    ) -> None:
        super().__init__(host)
        self.turn_to(layer, arguments, result)

    def turn_to(self, layer: FloatLayer, arguments: Sequence[Tensor], result: Tensor) -> None:
        """For a dispatch that computes several layers."""
        self.geometry, self.constant_filter = layer.geometry, layer.conv.constant_filter
        self._source, self._filter = arguments[:2]
        self._result, extras = result, iter(arguments[2:])
        self._input_ops, self._filter_ops, self._epilogue = (
            [(step, next(extras) if step.tensor else None) for step in operand.steps]
            for operand in self.geometry.conv.operands
        )
        self._tables = [next(extras) if each else None for each in self.geometry.gathered]

    def sibling(self) -> Self:
        """An empty kernel on the same tensors, for another dispatch."""
        other = copy(self)
        Builder.__init__(other, self.host)
        return other

    @property
    def x(self) -> Pointer:
        if self.source_at:
            return self.source_at
        return self.input(self._source) + (self.values[0].offset if self.values else 0)

    @property
    def y(self) -> Pointer:
        if self.result_at:
            return self.result_at
        if self.values and self.values[1].rows:
            return self.input(self._result) + self.values[1].offset
        return self.output(self._result.shape, self._result.dtype)

    @property
    def residuals(self) -> list[Pointer]:
        """The epilogue's tensors that have the result's layout."""
        return [self.input(t) for step, t in self._epilogue if t and step.tensor == "full"]

    @property
    def has_long_epilogue(self) -> bool:
        return any(step.is_activation or step.op == "quantize" for step, _ in self._epilogue)

    def pack_filter(self, width: int, fold: int = 1) -> Tensor:
        packing, tensors = self.geometry.packing(width, fold), (t for _, t in self._filter_ops if t)
        w = apply_steps(self.host, self.geometry.conv.operands[1], self._filter, tensors)
        if self.constant_filter:
            return scalar_copy(self.host, packing, w, "f32", constant=True)
        return vector_copy(self.host, "pack", packing, w, [packing.size], "f32")

    def padding(self, lanes: int) -> str:
        return self.zeros(lanes, self.dtype)

    def distance(self, axis: int, start: Index, count: Index) -> Index:
        """From the source's row `start` to the one so many on, or along axis 1 its pixel."""
        if not (table := self._tables[axis]):
            return count
        place = self.max(self.min(start + count, table.shape[0] - 1), 0)
        return self.as_index(self.load(self.input(table) + place)) - start

    def read(self, at: Index, channel: Index, lanes: int, mask: str | None = None) -> str:
        """A vector of the source after its input ops: channels, or in a plane pixels."""
        one_channel = self.geometry.is_planar or self.geometry.channels == 1

        def operand(step: Step, tensor: Pointer) -> str:
            if step.tensor == "full":
                return self.load(tensor + at, lanes, mask)
            tensor += self._gate(step, at, channel, self.geometry.x, self.geometry.channels)
            return (self.load_repeated if one_channel else self.load)(tensor + channel, lanes)

        value = self.convert(self.load(self.x + at, lanes, mask), "f32")
        if not self._input_ops:
            return value
        value = self._apply_ops(self._input_ops, operand, value)
        if self._source.dtype == "bf16":
            return self._round_to_bf16(value)
        return self.convert(self.convert(value, self._source.dtype), "f32")

    def write(self, total: str, at: Index, channel: Index, *, in_plane: bool = False) -> None:
        """Applies the epilogue and stores: a pixel's channels, or `in_plane` a channel's pixels."""
        shape = self.geometry
        lanes, stride = self.types[total].lanes, 1 if in_plane else shape.y.channel

        def operand(step: Step, tensor: Pointer) -> str:
            if step.tensor == "full":
                return self.load_strided(tensor + at, stride, lanes)
            tensor += self._gate(step, at, channel, shape.y, shape.groups * shape.outputs)
            return (self.load_repeated if in_plane else self.load)(tensor + channel, lanes)

        value = self._apply_ops(self._epilogue, operand, total)
        self.store_strided(self.convert(value, self.y.dtype), self.y + at, stride)

    def load_strided(self, start: Pointer, stride: int, lanes: int) -> str:
        if stride == 1:
            return self.load(start, lanes)
        items = ", ".join(self.load(start + lane * stride) for lane in range(lanes))
        result = Type(start.dtype, lanes)
        return self.pure(f"vector.from_elements {items} : {result}", result)

    def store_strided(self, value: str, start: Pointer, stride: int) -> None:
        if stride == 1:
            self.store(value, start)
            return
        own, item = self.types[value], Type(start.dtype)
        for lane in range(own.lanes):
            extracted = self.pure(f"vector.extract {value}[{lane}] : {item} from {own}", item)
            self.store(extracted, start + lane * stride)

    def _gate(self, step: Step, at: Index, channel: Index, steps: Strides, channels: int) -> Index:
        """Where the factors of the image with that element start."""
        if step.tensor != "image":
            return 0
        return self.floordiv(at - channel * steps.channel, steps.image) * channels

    def _apply_ops(self, ops: FusedOps, operand: Callable[[Step, Pointer], str], value: str) -> str:
        for step, tensor in ops:
            other = self.convert(operand(step, self.input(tensor)), "f32") if tensor else ""
            value = self.step(step, value, other)
        return value

    def _round_to_bf16(self, value: str) -> str:
        """On its bits, since IREE folds away a narrowing to bf16 that is widened again."""
        word = self.bitcast(value, "i32")
        half = self.add(self.apply("arith.andi", self.apply("arith.shrui", word, 16), 1), 0x7FFF)
        return self.bitcast(self.apply("arith.andi", self.add(word, half), -(2**16)), "f32")
