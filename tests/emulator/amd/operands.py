"""An operand: a run of registers or a constant, with the modifiers that apply to it."""

import re
from functools import cache

import numpy as np

from ..formats import F16, F32, F64, Format

# All registers share one numbering.
VCC, TTMP, M0, EXEC, SCC = 106, 108, 124, 126, 253
VGPR, AGPR, TEMPORARY = 256, 512, 768
REGISTER_COUNT = TEMPORARY + 2

_FILES = {"s": 0, "ttmp": TTMP, "v": VGPR, "a": AGPR}
_NAMED = {
    "vcc": (VCC, 2),
    "vcc_lo": (VCC, 1),
    "vcc_hi": (VCC + 1, 1),
    "exec": (EXEC, 2),
    "exec_lo": (EXEC, 1),
    "exec_hi": (EXEC + 1, 1),
    "m0": (M0, 1),
    "scc": (SCC, 1),
    "src_scc": (SCC, 1),
    "temporary": (TEMPORARY, 1),
}
_REGISTERS = re.compile(r"(v|s|a|ttmp)\[?(\d+)(?::(\d+))?\]?(?:\.([lh]))?")
_DECORATION = re.compile(r"neg\(|abs\(|sext\(|lit\(|[|)]|^-(?!\d)")
_NUMBER = re.compile(r"-?(0x[0-9a-f]+|\d+(\.\d+)?)")


class Operand:
    def __init__(self, text: str) -> None:
        self.negated = text.startswith("neg(") or (text[0] == "-" and not text[1].isdigit())
        self.absolute = "|" in text or "abs(" in text
        self.sign_extended = "sext(" in text
        self.index, self.count, self.value = None, 1, 0
        self.field: tuple[int, int] | None = None
        """The first bit and the length, where only a part of the register is meant."""
        text = _DECORATION.sub("", text)
        if found := _REGISTERS.fullmatch(text):
            file, first, last, half = found.groups()
            self.index, self.count = _FILES[file] + int(first), int(last or first) - int(first) + 1
            self.field = {"l": (0, 16), "h": (16, 16), None: None}[half]
        elif text in _NAMED:
            self.index, self.count = _NAMED[text]
        elif _NUMBER.fullmatch(text):
            self.value = float(text) if "." in text else int(text, 0)
        elif text not in ("off", "null"):
            raise NotImplementedError(f"unknown operand {text}")


def uniform(value: int) -> np.ndarray:
    return np.full((1, 1), value & 0xFFFFFFFF, np.uint32)


@cache
def constant_word(value: int | float, is_float: bool, format: Format, word: int) -> np.ndarray:
    """The bits of a constant depend on the format that it is read in."""
    if is_float:
        if not format.is_float:
            format = {16: F16, 32: F32, 64: F64}[format.bits]
        value = int(format.encode(np.array([value]))[0])
    elif format is F64 and value > 64:
        value <<= 32
    elif format.bits == 64 and format.is_signed and value >= (1 << 31):
        value -= 1 << 32
    return uniform(value >> (32 * word))
