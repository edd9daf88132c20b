"""A layer's zero points, biases and scales in one tensor of words, ready for its kernel.

In a model this is made at compile time. Left as they are, IREE would fill a buffer in every call
for each of them that has one value.
"""

from dataclasses import dataclass
from functools import cached_property
from math import prod

from tuner_service.compiler.text import signless
from tuner_service.problem import Step

from ...vector_ir import Buffer
from ..program import Index, Program
from .lanes import Lanes
from .words import Words

_LANES = 16
ROUNDER = 1.5 * 2**23
"""Adding it rounds to a whole number. The sum's bits go up with the number, however large."""
_ROUNDER_BITS = 0x4B400000


@dataclass(frozen=True)
class Table:
    """One row for the source's zero point, one for the bias, and one for each other step."""

    words: Words

    @cached_property
    def bias(self) -> Step | None:
        """The step that adds to the exact sums."""
        result = self.words.conv.operands[2]
        exact = (s for s in result.steps if s.tensor and result.step_dtype(s) == "i32")
        return next(exact, None)

    @property
    def steps(self) -> tuple[Step, ...]:
        """The rest of the epilogue, which is in f32."""
        return self.words.conv.epilogue[bool(self.bias) :]

    @property
    def has_zero(self) -> bool:
        return bool(self.words.conv.input_ops) or self.words.flips

    @property
    def corrects(self) -> bool:
        """Whether the bias takes the zero point's share out of the sums."""
        return self.has_zero and self.words.bytewise

    @property
    def bias_type(self) -> str | None:
        if not (self.bias or self.corrects):
            return None
        return "i32" if self.words.dot or self.words.conv.output_dtype == "i32" else "f32"

    @property
    def bias_row(self) -> int:
        return _LANES

    @cached_property
    def rows(self) -> list[int]:
        """Where the row of each of `steps` starts, and then the end."""
        width = -(-self.words.conv.out_channels // _LANES) * _LANES
        starts = [self.bias_row + width]
        for step in self.steps:
            starts.append(
                starts[-1] + {"channel": width, "single": _LANES}.get(str(step.tensor), 0)
            )
        return starts

    def kernel(self) -> Program:
        """It takes the steps' tensors but the filter's and residuals, then the filter's sums."""
        conv = self.words.conv
        x, _, y = conv.operands
        given = [
            (prod(each.step_shape(step)), signless(each.step_dtype(step)))
            for each in (x, y)
            for step in each.steps
            if step.tensor in ("single", "channel")
        ]
        sums = [(conv.out_channels, "i32")] * self.corrects
        out = Program([*given, *sums, (self.rows[-1], "i32")])
        inputs, table, wide = iter(out.buffers), out.buffers[-1], Lanes(out, _LANES)
        zero = out.spread(next(inputs), 0, _LANES) if x.steps else out.zeros(_LANES, "i8")
        if self.words.flips:
            zero = wide.op("xori", zero, -128, "i8")
        zero = wide.wide(zero, self.words.dot.x if self.words.flips and self.words.dot else x.dtype)
        out.put(self._zero_word(wide, zero), table, 0, _LANES)
        if self.bias_type:
            self._bias(out, next(inputs) if self.bias else None, zero)
        for step, start in zip(self.steps, self.rows, strict=False):
            if step.tensor == "single":
                # What takes a rounded sum to its result, as a float or as its bits.
                value = wide.wide(out.spread(next(inputs), 0, _LANES), y.dtype)
                value = wide.op("addi", wide.op("muli", value, -1), _ROUNDER_BITS)
                out.put(value, table, start, _LANES)
            elif step.tensor == "channel":
                _copy(out, next(inputs), start)
        return out

    def _zero_word(self, wide: Lanes, zero: str) -> str:
        """As the kernel holds the source."""
        if not self.words.dot:
            return wide.cast("bitcast", wide.wide(zero, "i32", "f32"), "f32", "i32")
        mask, repeat = (0xFF, 0x01010101) if self.words.bytewise else (0xFFFF, 0x00010001)
        return wide.op("muli", wide.op("andi", zero, mask), repeat)

    def _bias(self, out: Program, bias: Buffer | None, zero: str) -> None:
        def write(at: Index, count: int) -> None:
            lanes = Lanes(out, count)
            total = out.get(bias, at, count) if bias else out.zeros(count, "i32")
            if self.corrects:
                zeros = out.pick(zero, f"vector<{_LANES}xi32>", range(count))
                share = lanes.op("muli", out.get(out.buffers[-2], at, count), zeros)
                total = lanes.op("subi", total, share)
            dtype = self.bias_type or "i32"
            total = lanes.cast("bitcast", lanes.wide(total, "i32", dtype), dtype, "i32")
            out.put(total, out.buffers[-1], self.bias_row + at, count)

        out.vectors(self.words.conv.out_channels, _LANES, write)


def _copy(out: Program, source: Buffer, start: int) -> None:
    def write(at: Index, count: int) -> None:
        lanes = Lanes(out, count)
        value = lanes.wide(out.get(source, at, count), source.dtype, "f32")
        out.put(lanes.cast("bitcast", value, "f32", "i32"), out.buffers[-1], start + at, count)

    out.vectors(source.size, _LANES, write)
