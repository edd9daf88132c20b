"""Vectors of elements between global memory and registers, where each is an f32 or an i32."""

import struct
from collections.abc import Sequence

from tuner_service.problem.dtypes import BYTES, INTEGER_RANGE

from .indexing import ONE, Place, View, value
from .ptx import Condition, Ptx, vector

_WORD = 4


def inside(ptx: Ptx, view: View, place: Place, also: Condition = None) -> Condition:
    for form, size in view.bounds:
        also = ptx.below(value(form, place | {ONE: 1}), size, also)
    return also


def load(
    ptx: Ptx, pointer: str, view: View, place: Place, count: int, when: Condition
) -> list[str]:
    """Zeros unless the condition holds."""
    words = [ptx.variable(0) if when else ptx.new() for _ in range(0, count * view.item_bytes, 4)]
    kind, operand = access(words, count * view.item_bytes)
    ptx.do(f"ld.global.nc.{kind}", operand, _address(ptx, pointer, view, place), when=when)
    return [item for word in words for item in _widen(ptx, word, view.dtype, count)]


def store(
    ptx: Ptx, pointer: str, view: View, place: Place, items: Sequence[str], when: Condition
) -> None:
    kind, operand = access(packed(ptx, items, view.dtype), len(items) * view.item_bytes)
    ptx.do(f"st.global.{kind}", _address(ptx, pointer, view, place), operand, when=when)


def packed(ptx: Ptx, items: Sequence[str], dtype: str) -> list[str]:
    per_word = _WORD // BYTES[dtype]
    return [_pack(ptx, items[i : i + per_word], dtype) for i in range(0, len(items), per_word)]


def rounded(ptx: Ptx, item: str, dtype: str) -> str:
    return _widen(ptx, _pack(ptx, [item], dtype), dtype, 1)[0]


def access(words: Sequence[str], size: int = _WORD) -> tuple[str, str]:
    """The type and the operand of a load or a store of so many bytes."""
    if len(words) > 1:
        return f"v{len(words)}.b32", vector(words)
    return f"u{8 * size}", words[0]


def literal(number: float, dtype: str) -> str:
    return f"0f{struct.pack('>f', number).hex()}" if dtype == "f32" else str(int(number))


def clamp(ptx: Ptx, item: str, low: float | None, high: float | None, dtype: str) -> str:
    kind = "NaN.f32" if dtype == "f32" else "s32"
    for name, bound in (("max", low), ("min", high)):
        if bound is not None:
            item = ptx.op(f"{name}.{kind}", item, literal(bound, dtype))
    return item


def _address(ptx: Ptx, pointer: str, view: View, place: Place) -> str:
    return ptx.at(pointer, value(view.offset, place | {ONE: 1}), view.item_bytes)


def _widen(ptx: Ptx, word: str, dtype: str, most: int) -> list[str]:
    if dtype == "f16":
        halves = [ptx.new("rs"), ptx.new("rs")]
        ptx.do("mov.b32", vector(halves), word)
        return [ptx.op("cvt.f32.f16", half) for half in halves[:most]]
    if dtype == "bf16":
        return [ptx.op(name, word, n) for name, n in (("shl.b32", 16), ("and.b32", -65536))[:most]]
    if dtype == "i8":
        return [ptx.op("bfe.s32", word, 8 * i, 8) for i in range(min(most, _WORD))]
    return [word]


def _pack(ptx: Ptx, items: Sequence[str], dtype: str) -> str:
    if BYTES[dtype] == 2:
        return ptx.op(f"cvt.rn.{dtype}x2.f32", items[-1], items[0])
    if dtype != "i8":
        return items[0]
    word, *others = (clamp(ptx, item, *INTEGER_RANGE[dtype], "i32") for item in items)
    for i, item in enumerate(others, 1):
        word = ptx.op("bfi.b32", item, word, 8 * i, 8)
    return word
