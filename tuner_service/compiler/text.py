"""Writes MLIR as text."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from math import isfinite

from tuner_service.problem.dtypes import BYTES, is_integer

MARKER = "$marker"
"""In an entry's text, stands for its marker."""


def commas(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def quoted(name: str) -> str:
    """A user's text as an MLIR string."""
    return '"' + "".join(f"\\{byte:02X}" for byte in name.encode()) + '"'


def signless(dtype: str) -> str:
    """MLIR's integers have no sign: the ops that read them say which is meant."""
    return "i8" if dtype == "u8" else dtype


def shaped(kind: str, shape: Sequence[int], dtype: str) -> str:
    return f"{kind}<{''.join(f'{size}x' for size in shape)}{signless(dtype)}>"


def affine_map(loops: int, results: Iterable[str]) -> str:
    return f"affine_map<({commas(f'd{i}' for i in range(loops))}) -> ({commas(results)})>"


def literal(value: float, dtype: str) -> str:
    if not isfinite(value):  # MLIR takes those only as bits.
        bits = struct.pack(">e" if dtype == "f16" else ">f", value)[: BYTES[dtype]]
        return f"0x{bits.hex().upper()}"
    return str(int(value)) if dtype[0] in "iu" else f"{value:.9e}"


def widening(source: str) -> str:
    if source == "u8":
        return "arith.extui"
    return "arith.extsi" if is_integer(source) else "arith.extf"


def arithmetic(name: str, dtype: str) -> str:
    """`arith.addi` or `arith.addf`, and so on."""
    return f"arith.{name}{'i' if is_integer(dtype) else 'f'}"


class Writer:
    """Lines of ops, with fresh value names and nested regions."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._depth = 0
        self._names = 0

    def name(self) -> str:
        self._names += 1
        return f"%v{self._names}"

    def line(self, text: str) -> None:
        self._lines.append("  " * self._depth + text)

    def lines(self, text: str) -> None:
        for line in text.splitlines():
            self.line(line)

    def op(self, text: str) -> str:
        name = self.name()
        self.line(f"{name} = {text}")
        return name

    def constant(self, value: float, dtype: str) -> str:
        return self.op(f"arith.constant {literal(value, dtype)} : {signless(dtype)}")

    @contextmanager
    def region(self, head: str, tail: str = "") -> Iterator[None]:
        self.line(f"{head} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self.line(f"}} {tail}".rstrip())

    @property
    def text(self) -> str:
        return "\n".join(self._lines) + "\n"
