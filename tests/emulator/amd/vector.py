"""The vector unit: one value for each lane."""

from copy import copy

import numpy as np

from .. import numerics
from ..formats import F32, FORMATS, I32, U32, U64
from .operands import M0, Operand
from .operations import ARITHMETIC, FLOAT, INTEGER, OPERATIONS, TESTS, convert, one_of
from .syntax import TYPE, instruction
from .waves import insert

OUTPUT = "clamp mul div"
_PRODUCTS = "mul|mul_hi|mad"
_WIDENING = "(?:u32_u24|i32_i24|u32_u16|i32_i16)"


def write_result(waves, ins, result, values, format=None) -> None:
    """Applies the output modifiers, and the rules for a result that does not fill its register."""
    format = format or ins.format
    if ins.modifiers:
        if "mul" in ins.modifiers or "div" in ins.modifiers:
            values = values * ins.modifiers.get("mul", 1) / ins.modifiers.get("div", 1)
        if "clamp" in ins.modifiers:
            values = format.saturate(values)
    if result.field and ins.unused_bits in ("UNUSED_PAD", "UNUSED_SEXT"):
        start, length = result.field
        bits = format.encode(values).astype(np.int32 if "SEXT" in ins.unused_bits else np.uint32)
        extended = bits << (32 - length) >> (32 - length)
        waves.write_word(result, 0, U32.encode(extended << start))
    elif format.bits == 16 and not result.field and _keeps_high_half(waves, ins):
        bits = format.encode(values).astype(np.uint32)
        waves.write_word(result, 0, insert(waves.word(result), (0, 16), bits))
    else:
        waves.write(result, format, values)


def _keeps_high_half(waves, ins) -> bool:
    """On gfx9, only the newer 16-bit instructions do, which are those with three sources."""
    is_newer = len(ins.operands) > 3 and not any(
        word in ins.name for word in ("legacy", "ak", "mk")
    )
    return waves.kernel.generation > 9 or is_newer


@instruction("v_mov_b(16|64)")
@instruction("v_accvgpr_(read|write|mov)_b32")
def move(waves, ins, result, source):
    write_result(waves, ins, result, waves.read(source, ins.format))


@instruction("v_mov_b32")
def move_word(waves, ins, result, source):
    if waves.indexed_operands:
        _move_relative(waves, ins, result, source, waves.indexed_operands)
    else:
        move(waves, ins, result, source)


@instruction("s_movrel(?P<which>s|d)_b(32|64)")
@instruction("v_movrel(?P<which>s|d|sd)_b32")
def move_relative(waves, ins, result, source, *, which):
    _move_relative(waves, ins, result, source, {"s": "SRC0", "d": "DST", "sd": "SRC0 DST"}[which])


def _move_relative(waves, ins, result, source, indexed: str) -> None:
    """m0 is added to the numbers of the `indexed` registers."""
    for distance, having_it in waves.among_running(waves.registers[M0] & 255):
        to, origin = copy(result), copy(source)
        if "DST" in indexed:
            to.index += distance
        if "SRC0" in indexed:
            origin.index += distance
        moved, kept = waves.read(origin, ins.format), waves.read(to, ins.format)
        waves.write(to, ins.format, np.where(having_it[:, None], moved, kept))


@instruction("s_set_gpr_idx_on")
def start_indexing(waves, ins):
    """gfx9's form of v_movrel. LLVM puts nothing but v_mov under it."""
    index, waves.indexed_operands = ins.rest.split(",", 1)
    waves.write_register(M0, waves.word(Operand(index)))


@instruction("s_set_gpr_idx_idx")
def change_index(waves, ins, index):
    waves.write_register(M0, waves.word(index))


@instruction("s_set_gpr_idx_off")
def stop_indexing(waves, ins):
    waves.indexed_operands = ""


@instruction("v_swap_b(16|32)")
def swap(waves, ins, a, b):
    was_a, was_b = waves.read(a, ins.format), waves.read(b, ins.format)
    waves.write(a, ins.format, was_b)
    waves.write(b, ins.format, was_a)


@instruction("v_cndmask_b(16|32)")
def select(waves, ins, result, if_clear, if_set, mask=None):
    choices = waves.read(if_set, ins.format), waves.read(if_clear, ins.format)
    write_result(waves, ins, result, np.where(waves.read_mask(mask or waves.vcc), *choices))


# Every operation in operations.py, but for the products that widen their factors.
@instruction(
    f"v_(?!({_PRODUCTS})_({_WIDENING}|u64_u32|i64_i32))"
    f"{one_of('operation', ['and|or|xor|not|xnor'], INTEGER, ARITHMETIC, FLOAT)}(_{TYPE})+",
    OUTPUT,
)
def calculate(waves, ins, result, *sources, operation):
    values = [waves.read(source, ins.formats[-1]) for source in sources]
    if "clamp" in ins.modifiers and not ins.format.is_float:
        values = [each.astype(np.int64) for each in values]
    write_result(waves, ins, result, OPERATIONS[operation](*values))


@instruction("v_(?P<fused>f?)mac_f(16|32|64)", OUTPUT)
def accumulate(waves, ins, result, a, b, *, fused):
    calculate(waves, ins, result, a, b, result, operation="fma" if fused else "mad")


@instruction(f"v_(?P<operation>{_PRODUCTS})_{_WIDENING}")
def multiply_narrow(waves, ins, result, a, b, addend=None, *, operation):
    a, b = (waves.read(each, ins.formats[1]).astype(ins.format.dtype) for each in (a, b))
    addends = [waves.read(addend, ins.format)] if addend else []
    write_result(waves, ins, result, OPERATIONS[operation](a, b, *addends))


@instruction("v_mad(_co)?_(u64_u32|i64_i32)")
def multiply_wide(waves, ins, result, carry, a, b, addend):
    product = numerics.widen(waves.read(a, ins.formats[1])) * waves.read(b, ins.formats[1])
    total = product + waves.read(addend, ins.format)
    waves.write(result, ins.format, total)
    waves.write_mask(carry, (U64.encode(total) < U64.encode(product)) & waves.active)


@instruction("v_(?P<operation>add|sub)[cb]?(?P<reverse>rev)?_co(_ci)?_u32")
def add_with_carry(waves, ins, result, carry_out, a, b, carry_in=None, *, operation, reverse):
    a, b = (waves.read(each, U32).astype(np.int64) for each in ((b, a) if reverse else (a, b)))
    exact = OPERATIONS[operation](a, b + waves.read_mask(carry_in) if carry_in else b)
    write_result(waves, ins, result, exact)
    waves.write_mask(carry_out, ((exact >> 32) != 0) & waves.active)


@instruction("v_bitop3_b(16|32)", "bitop3")
def any_logic(waves, ins, result, *sources):
    values = [waves.read(source, ins.format) for source in sources]
    write_result(waves, ins, result, numerics.truth_table(ins.modifiers.get("bitop3", 0), *values))


@instruction("v_sad_(u8|u16|u32)")
def sum_of_differences(waves, ins, result, a, b, addend):
    a, b = (ins.format.unpack(waves.word(each)[..., None]) for each in (a, b))
    waves.write(result, U32, OPERATIONS["absdiff"](a, b).sum(2) + waves.word(addend))


@instruction("v_ldexp_f(16|32|64)", OUTPUT)
def scale(waves, ins, result, a, exponent):
    exponent = waves.read(exponent, FORMATS["i16"] if ins.format.bits == 16 else I32)
    write_result(waves, ins, result, np.ldexp(waves.read(a, ins.format), exponent))


@instruction("v_div_scale_f(32|64)")
def scale_for_division(waves, ins, result, scaled, a, divisor, dividend):
    """It never needs to scale, since div_fixup divides."""
    waves.write(result, ins.format, waves.read(a, ins.format))
    waves.write_mask(scaled, np.zeros(waves.shape, bool))


@instruction(f"v_cvt_{TYPE}_{TYPE}", OUTPUT)
def convert_number(waves, ins, result, source):
    write_result(waves, ins, result, convert(waves.read(source, ins.formats[1]), ins.format))


@instruction("v_cvt_f32_ubyte(?P<byte>[0-3])", OUTPUT)
def convert_byte(waves, ins, result, source, *, byte):
    write_result(waves, ins, result, (waves.read(source, U32) >> (8 * int(byte))) & 255)


@instruction("v_cvt_(?P<rounding>flr|floor|rpi|nearest)_i32_f32")
def convert_rounded(waves, ins, result, source, *, rounding):
    values = waves.read(source, F32).astype(np.float64) + (rounding in ("rpi", "nearest")) / 2
    write_result(waves, ins, result, I32.saturate(np.floor(values)))


def _write_outcome(waves, results, to_exec: str, outcome) -> None:
    outcome = outcome & waves.active
    for result in [*results, waves.exec] if to_exec else results:
        waves.write_mask(result, outcome)


@instruction(f"v_cmp(?P<to_exec>x?)_{one_of('test', TESTS)}_{TYPE}")
def compare(waves, ins, *operands, to_exec, test):
    *results, a, b = operands
    outcome = TESTS[test](waves.read(a, ins.format), waves.read(b, ins.format))
    _write_outcome(waves, results, to_exec, outcome)


@instruction("v_cmp(?P<to_exec>x?)_class_f(16|32|64)")
def classify(waves, ins, *operands, to_exec):
    """Bits 0 and 1 are NaNs, and 2 to 9 go from -inf by normal, denormal and zero to +inf."""
    *results, a, classes = operands
    a = waves.read(a, ins.format)
    size = np.select([np.isinf(a), abs(a) >= np.finfo(a.dtype).tiny, a != 0], [3, 2, 1], 0)
    quiet = (numerics.unsigned(a) >> (np.finfo(a.dtype).nmant - 1)) & 1
    kind = np.where(np.isnan(a), quiet.astype(int), np.where(np.signbit(a), 5 - size, 6 + size))
    _write_outcome(waves, results, to_exec, ((waves.read(classes, U32) >> kind) & 1) == 1)
