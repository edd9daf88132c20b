"""One instruction, decoded from LLVM's text."""

import json
import re
from functools import cache

from ..formats import FORMATS
from ..machine import Table
from . import dpp
from .operands import Operand

TABLE = Table()
instruction = TABLE.add

TYPE = r"(?:[biuf](?:8|16|24|32|64)|bf16)"
"""For the table's patterns."""

_ENCODING = re.compile(r"_(e32|e64|sdwa|dpp)|(?<=^v)_dual")
_MODIFIER = re.compile(r"(?:^|\s)([a-z_0-9]+):(\[.*?\]|\w+\(.*?\)|\S+)")
# Their operands are in words of their own, such as vmcnt(0).
_FREE_FORM = re.compile(r"s_(wait|delay_alu|sendmsg|setreg|set_gpr_idx_on)")
# For these, op_sel does not simply pick a half of each operand.
_OWN_SELECTS = re.compile(r"v_(pk_|fma_mix|mad_mix|dot|permlane|wmma)")
_WRITES_CARRY = re.compile(r"v_\w+_co_")
_SDWA_FIELDS = {
    "DWORD": None,
    **{f"WORD_{i}": (16 * i, 16) for i in range(2)},
    **{f"BYTE_{i}": (8 * i, 8) for i in range(4)},
}


class Instruction:
    """`v_cvt_f32_f16_e64 v0, -v1 clamp` has the name v_cvt_f32_f16, two formats (the result's
    first), two operands and a modifier."""

    def __init__(self, text: str) -> None:
        mnemonic, _, self.rest = text.partition(" ")
        self.name = _ENCODING.sub("", mnemonic)
        self.formats = [FORMATS[each] for each in self.name.split("_") if each in FORMATS]
        self.format = self.formats[0] if self.formats else None
        self.modifiers, self.operands = {}, []
        if not _FREE_FORM.match(self.name):
            self._read_operands()
        self.first_source = 2 if _WRITES_CARRY.match(self.name) else 1
        if self.name.startswith("v_cmp"):
            self.first_source = len(self.operands) - 2
        self.dpp = dpp.take_controls(self.modifiers) if mnemonic.endswith("_dpp") else None
        self.unused_bits = self.modifiers.pop("dst_unused", None)
        self._select_fields()
        self.function = TABLE.find(self.name, self.modifiers)

    def _read_operands(self) -> None:
        for name, value in _MODIFIER.findall(self.rest):
            if value[0] in "[-0123456789":
                value = json.loads(value) if value[0] == "[" else int(value, 0)
            self.modifiers[name] = value
        pieces = [each.split() for each in _MODIFIER.sub("", self.rest).split(",") if each.strip()]
        self.operands = [Operand(piece[0]) for piece in pieces]
        if pieces:
            self.modifiers |= dict.fromkeys(pieces[-1][1:], True)

    def _select_fields(self) -> None:
        """SDWA and op_sel both say which part of a register an operand means."""
        sources = self.operands[self.first_source :]
        for name, operands in ("dst", self.operands), ("src0", sources), ("src1", sources[1:]):
            if f"{name}_sel" in self.modifiers:
                operands[0].field = _SDWA_FIELDS[self.modifiers.pop(f"{name}_sel")]
        if "op_sel" in self.modifiers and not _OWN_SELECTS.match(self.name):
            high = self.modifiers.pop("op_sel")
            for operand, is_high in zip(sources, high, strict=False):
                if is_high and not operand.field and operand.count == 1:
                    operand.field = (16, 16)
            if self.format.bits == 16 and not self.name.startswith("v_cmp"):
                self.operands[0].field = self.operands[0].field or (16 * high[-1], 16)

    def execute(self, waves) -> None:
        if self.dpp:
            dpp.execute(waves, self)
        else:
            self.function(waves, self, *self.operands)


class Dual:
    """Two instructions that both read their sources before either writes."""

    def __init__(self, first: Instruction, second: Instruction) -> None:
        self.first, self.second = first, second

    def execute(self, waves) -> None:
        registers, target = waves.registers, self.first.operands[0].index
        before = registers[target]
        self.first.execute(waves)
        result, registers[target] = registers[target], before
        self.second.execute(waves)
        registers[target] = result


@cache
def decode(text: str) -> Instruction | Dual:
    parts = [Instruction(part) for part in text.split(" :: ")]
    return Dual(*parts) if len(parts) == 2 else parts[0]
