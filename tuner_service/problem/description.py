"""One convolution in one direction, always described by its forward form."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from math import prod
from typing import Any, Literal, Self

from . import layouts, shapes
from .dtypes import BYTES, DType, accumulator
from .steps import Step

Direction = Literal["fwd", "dgrad", "wgrad"]
Role = Literal["x", "w", "y"]

STEP_FIELDS = ("input_ops", "filter_ops", "epilogue")
_ROLES: dict[str, tuple[Role, Role, Role]] = {
    "fwd": ("x", "w", "y"),
    "dgrad": ("y", "w", "x"),
    "wgrad": ("x", "y", "w"),
}


@dataclass(frozen=True)
class Block:
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


@dataclass(frozen=True)
class Operand:
    """An argument or the result of `main`. A block-sparse filter is flat, with no layout."""

    role: Role
    layout: str
    shape: tuple[int, ...]
    dtype: DType
    steps: tuple[Step, ...]

    @property
    def channel_axes(self) -> tuple[int, ...]:
        """The axes that a bias runs along, most significant first."""
        named = ("G", layouts.channel_axis(self.layout))
        return tuple(self.layout.index(axis) for axis in named if axis in self.layout)

    def has(self, op: str) -> bool:
        return any(step.op == op for step in self.steps)

    @property
    def computed_in(self) -> DType:
        """The type that its steps work in."""
        return "f32" if self.has("quantize") else accumulator(self.dtype)

    def step_axes(self, step: Step) -> tuple[int, ...]:
        """The axes that a step's tensor runs along. A filter has a zero point for each channel."""
        if step.tensor == "full":
            return tuple(range(len(self.shape)))
        if step.tensor == "image":
            return self.layout.index("N"), *self.channel_axes
        return () if step.tensor == "single" and self.role != "w" else self.channel_axes

    def step_shape(self, step: Step) -> tuple[int, ...]:
        if step.tensor == "full":
            return self.shape
        return (prod(self.shape[axis] for axis in self.step_axes(step)),)

    def step_dtype(self, step: Step) -> DType:
        if step.op == "integer_bias":
            return "i32"
        return "f32" if step.tensor == "channel" and self.has("quantize") else self.dtype

    @property
    def bytes(self) -> int:
        return prod(self.shape) * BYTES[self.dtype]


@dataclass(frozen=True, kw_only=True)
class Description:
    """The fields of a `Conv` and what follows from them, before any check."""

    direction: Direction
    dtype: DType
    filter_dtype: DType
    output_dtype: DType
    batch: int
    in_channels: int
    out_channels: int
    groups: int
    input_size: tuple[int, ...]
    kernel_size: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    pad_left: tuple[int, ...]
    pad_right: tuple[int, ...]
    input_layout: str
    filter_layout: str
    output_layout: str
    input_ops: tuple[Step, ...] = ()
    filter_ops: tuple[Step, ...] = ()
    epilogue: tuple[Step, ...] = ()
    blocks: tuple[Block, ...] = ()
    constant_filter: bool = False
    name: str | None = field(default=None, compare=False)

    @property
    def rank(self) -> int:
        return len(self.input_size)

    @cached_property
    def output_size(self) -> tuple[int, ...]:
        padding = map(sum, zip(self.pad_left, self.pad_right, strict=True))
        sizes = self.input_size, self.kernel_size, self.stride, self.dilation, padding
        return tuple(map(shapes.output_size, *sizes))

    @property
    def effective_stride(self) -> tuple[int, ...]:
        return tuple(s if n != 1 else 1 for s, n in zip(self.stride, self.output_size, strict=True))

    @property
    def effective_dilation(self) -> tuple[int, ...]:
        pairs = zip(self.dilation, self.kernel_size, strict=True)
        return tuple(d if n > 1 else 1 for d, n in pairs)

    @property
    def channel_pairs(self) -> int:
        if self.blocks:
            return sum(len(block.inputs) * len(block.outputs) for block in self.blocks)
        return self.in_channels * self.out_channels // self.groups

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.channel_pairs * prod(self.output_size + self.kernel_size)

    def layout(self, role: Role) -> str:
        return {"x": self.input_layout, "w": self.filter_layout, "y": self.output_layout}[role]

    def sizes(self, role: Role) -> dict[str, int]:
        """The size of each axis of a dense x, w or y, with channels counted per group."""
        inputs, outputs = self.in_channels // self.groups, self.out_channels // self.groups
        named, spatial = {
            "x": ({"N": self.batch, "C": inputs}, self.input_size),
            "w": ({"O": outputs, "I": inputs}, self.kernel_size),
            "y": ({"N": self.batch, "C": outputs}, self.output_size),
        }[role]
        axes = layouts.spatial_axes(self.rank)
        return {"G": self.groups, **named, **dict(zip(axes, spatial, strict=True))}

    def shape(self, role: Role) -> tuple[int, ...]:
        if role == "w" and self.blocks:
            return (self.channel_pairs * prod(self.kernel_size),)
        layout, sizes = self.layout(role), self.sizes(role)
        if "G" not in layout:
            sizes[layouts.channel_axis(layout)] *= self.groups
        return tuple(sizes[axis] for axis in layout)

    @cached_property
    def operands(self) -> tuple[Operand, ...]:
        """The first operand, the second, and the result."""
        dtypes = self.dtype, self.filter_dtype, self.output_dtype
        return tuple(
            Operand(
                role,
                "" if role == "w" and self.blocks else self.layout(role),
                self.shape(role),
                dtype,
                getattr(self, steps),
            )
            for role, dtype, steps in zip(_ROLES[self.direction], dtypes, STEP_FIELDS, strict=True)
        )

    @property
    def arguments(self) -> list[tuple[tuple[int, ...], DType]]:
        """The shape and type of each argument of `main`."""
        return [(operand.shape, operand.dtype) for operand in self.operands[:2]] + [
            (operand.step_shape(step), operand.step_dtype(step))
            for operand in self.operands
            for step in operand.steps
            if step.tensor
        ]

    @property
    def constants(self) -> list[int]:
        """The indices of the arguments that are known at compile time, as the filter is."""
        if not self.constant_filter:
            return []
        weights = [operand.role == "w" for operand in self.operands[:2]] + [
            operand.role == "w" or step.tensor not in ("full", "image")
            for operand in self.operands
            for step in operand.steps
            if step.tensor
        ]
        return [place for place, is_weight in enumerate(weights) if is_weight]

    @property
    def quantized(self) -> bool:
        """Whether it has unsigned types, zero points, an integer bias or a requantization."""
        steps = (step for operand in self.operands for step in operand.steps)
        unsigned = "u8" in (self.dtype, self.filter_dtype, self.output_dtype)
        return unsigned or any(step.is_quantization for step in steps)

    @property
    def notation(self) -> str:
        """One readable line, such as `fwd f32 NCHW n1 64>64 56x56 k3x3 p1`."""

        def axes(values: tuple[int, ...]) -> str:
            return "x".join(map(str, values))

        def option(letter: str, values: tuple[int, ...], default: int) -> str:
            if set(values) == {default}:
                return ""
            return letter + axes(values[:1] if len(set(values)) == 1 else values)

        words = [
            f"{self.direction} {self.dtype} {self.input_layout} n{self.batch}",
            f"{self.in_channels}>{self.out_channels} {axes(self.input_size)}",
            f"k{axes(self.kernel_size)}",
            option("s", self.stride, 1),
            option("d", self.dilation, 1),
            option("p", self.pad_left + self.pad_right, 0),
            option("g", (self.groups,), 1),
            f"{len(self.blocks)} blocks" if self.blocks else "",
            "const" if self.constant_filter else "",
            *(f"+{step.op}" for step in self.epilogue),
        ]
        return " ".join(filter(None, words))

    def to_json(self) -> dict[str, Any]:
        data = {f.name: getattr(self, f.name) for f in fields(self)}
        data |= {name: [step.to_json() for step in data[name]] for name in STEP_FIELDS}
        data["blocks"] = [{"in": list(b.inputs), "out": list(b.outputs)} for b in self.blocks]
        data["output_size"] = self.output_size
        return {k: list(v) if isinstance(v, tuple) else v for k, v in data.items() if v}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        """The inverse of `to_json`. It takes no shorthand."""
        values: dict[str, Any] = {
            k: tuple(v) if isinstance(v, list) else v for k, v in data.items() if k != "output_size"
        }
        for name in STEP_FIELDS:
            steps = [{"op": s} if isinstance(s, str) else s for s in data.get(name, ())]
            values[name] = tuple(Step(**step) for step in steps)
        blocks = data.get("blocks", ())
        values["blocks"] = tuple(Block(tuple(b["in"]), tuple(b["out"])) for b in blocks)
        return cls(**values)
