"""Instructions on two numbers at once, or on numbers of mixed widths."""

import numpy as np

from .. import numerics
from ..formats import F16, F32, FORMATS, U32
from .operations import ARITHMETIC, OPERATIONS, one_of
from .syntax import TYPE, instruction
from .vector import write_result
from .waves import insert, with_sign_modifiers

SELECTS = "op_sel op_sel_hi neg_lo neg_hi clamp"


def _part(waves, operand, format, high: int):
    """One of an operand's two numbers: a half of a register, or one register of two."""
    if format.bits == 32:
        bits = waves.word(operand, high, format)
    else:
        bits = waves.word(operand, 0, format)
        bits = bits >> 16 if high else bits
    return format.decode(with_sign_modifiers(operand, bits, format))


def _inputs(waves, ins, sources, format, high: int) -> list:
    """What the low or the high result is computed from."""
    picks = ins.modifiers.get("op_sel_hi" if high else "op_sel", [high] * 3)
    negations = ins.modifiers.get("neg_hi" if high else "neg_lo", [0] * 3)
    parts = [_part(waves, each, format, pick) for each, pick in zip(sources, picks, strict=False)]
    return [-part if negated else part for part, negated in zip(parts, negations, strict=False)]


def _write_pair(waves, result, format, low, high) -> None:
    low, high = (format.encode(each).astype(np.uint32, copy=False) for each in (low, high))
    if format.bits == 16:
        waves.write_word(result, 0, low | (high << 16))
    else:
        waves.write_word(result, 0, low)
        waves.write_word(result, 1, high)


@instruction(f"v_pk_{one_of('operation', ARITHMETIC, ['lshlrev|lshrrev|ashrrev'])}_{TYPE}", SELECTS)
def calculate(waves, ins, result, *sources, operation):
    def half(high):
        values = _inputs(waves, ins, sources, ins.format, high)
        if "clamp" not in ins.modifiers:
            return OPERATIONS[operation](*values)
        values = values if ins.format.is_float else [each.astype(np.int64) for each in values]
        return ins.format.saturate(OPERATIONS[operation](*values))

    _write_pair(waves, result, ins.format, half(0), half(1))


@instruction("v_pk_fmac_f16")
def accumulate(waves, ins, result, a, b):
    calculate(waves, ins, result, a, b, result, operation="fma")


@instruction("v_pk_mov_b32", "op_sel op_sel_hi")
def move(waves, ins, result, *sources):
    _write_pair(waves, result, U32, *_inputs(waves, ins, sources, U32, 0))


@instruction("v_pack_b32_f16")
def pack(waves, ins, result, low, high):
    _write_pair(waves, result, F16, waves.read(low, F16), waves.read(high, F16))


@instruction("v_cvt_pk_(f16_f32|bf16_f32|[iu]16_[iuf]32)")
def convert_and_pack(waves, ins, result, *sources):
    values = [waves.read(source, ins.formats[1]) for source in sources]
    if not ins.format.is_float:
        values = map(ins.format.saturate, values)
    _write_pair(waves, result, ins.format, *values)


@instruction("[sv]_cvt_pk_?rtz_f16_f32")
def truncate_and_pack(waves, ins, result, *sources):
    halves = [numerics.round_directed(waves.read(each, F32), F16, 0) for each in sources]
    _write_pair(waves, result, F16, *halves)


@instruction("v_sat_pk_u8_i16")
def saturate_to_bytes(waves, ins, result, source):
    low, high = (ins.format.saturate(_part(waves, source, ins.formats[1], i)) for i in (0, 1))
    write_result(waves, ins, result, low | (high.astype(np.uint16) << 8), FORMATS["u16"])


@instruction("v_ashr_pk_[iu]8_i32")
def shift_and_pack_bytes(waves, ins, result, low, high, count):
    count = waves.read(count, ins.formats[1]) & 31
    shifted = (
        ins.format.saturate(waves.read(each, ins.formats[1]) >> count) for each in (low, high)
    )
    low, high = (ins.format.encode(each).astype(np.uint32) for each in shifted)
    waves.write_word(result, 0, insert(waves.word(result), (0, 16), low | (high << 8)))


@instruction("v_(fma|mad)_mix(?P<half>lo|hi)?_f(16|32)", "op_sel op_sel_hi clamp")
def mixed_multiply_add(waves, ins, result, *sources, half):
    """op_sel_hi says which sources are 16-bit, and op_sel which half of those is meant."""
    picks = ins.modifiers.get("op_sel", [0] * 3)
    narrow = ins.modifiers.get("op_sel_hi", [0] * 3)
    values = [
        _part(waves, source, F16, pick) if is_narrow else waves.read(source, F32)
        for source, pick, is_narrow in zip(sources, picks, narrow, strict=True)
    ]
    total = numerics.fused_multiply_add(*values).astype(np.float32)
    bits = ins.format.encode(F32.saturate(total) if "clamp" in ins.modifiers else total)
    if half:
        bits = insert(waves.word(result), (16 * (half == "hi"), 16), bits.astype(np.uint32))
    waves.write_word(result, 0, bits)


def element_formats(ins, name: str) -> list:
    """Of the two factors. For iu8, neg_lo says which are signed."""
    if name != "iu8":
        return [FORMATS[name]] * 2
    return [FORMATS["i8" if signed else "u8"] for signed in ins.modifiers.get("neg_lo", [0, 0])[:2]]


@instruction(f"v_dot2(c|acc)?_{TYPE}_(f16|bf16|i16|u16)", SELECTS)
def dot_of_halves(waves, ins, result, a, b, addend=None):
    wide = np.float64 if ins.format.is_float else np.int64
    total = waves.read(addend or result, ins.format).astype(wide)
    if addend and ins.modifiers.get("neg_lo", [0] * 3)[2]:
        total = -total
    if ins.format.bits == 16 and "op_sel" in ins.modifiers and not result.field:
        raise NotImplementedError("op_sel for a 16-bit sum")
    for high in (0, 1):
        x, y = _inputs(waves, ins, (a, b), ins.formats[1], high)
        total = total + x.astype(wide) * y
    write_result(waves, ins, result, total)


@instruction("v_dot4c?_[iu]32_(?P<elements>i8|u8|iu8)", "neg_lo clamp")
def dot_of_bytes(waves, ins, result, a, b, addend=None, *, elements):
    a, b = (
        format.unpack(waves.word(each)[..., None]).astype(np.int64)
        for each, format in zip((a, b), element_formats(ins, elements), strict=True)
    )
    write_result(waves, ins, result, (a * b).sum(2) + waves.read(addend or result, ins.format))
