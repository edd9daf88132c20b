"""The scalar unit: one value for each wave. Most integer instructions also set SCC."""

import numpy as np

from .. import numerics
from ..formats import F16, F32, FORMATS, U32
from .operations import ARITHMETIC, FLOAT, INTEGER, LOGIC, OPERATIONS, TESTS, convert, one_of
from .syntax import TYPE, instruction

_INTEGERS = "[biu](?:32|64)"
_LEAVE_SCC = [name for name in INTEGER if name != "bfe"]


def _sources(waves, ins, operands):
    return [waves.read(operand, ins.formats[-1]) for operand in operands]


def _short_constant(waves, ins, operand):
    """The 16 bits that an instruction with a k in its name carries."""
    short = FORMATS["i16" if ins.format.is_signed else "u16"]
    return waves.read(operand, short).astype(ins.format.dtype)


@instruction("s_mov_b(32|64)")
def move(waves, ins, result, source):
    for word in range(result.count):
        waves.write_word(result, word, waves.word(source, word, ins.format))


@instruction("s_cselect_b(32|64)")
def select(waves, ins, result, *sources):
    waves.write(result, ins.format, np.where(waves.scc, *_sources(waves, ins, sources)))


@instruction("s_cmov_b(32|64)")
def move_if(waves, ins, result, source):
    select(waves, ins, result, source, result)


@instruction(f"s_{one_of('operation', LOGIC)}(_{_INTEGERS})+")
def logic(waves, ins, result, *sources, operation):
    values = OPERATIONS[operation](*_sources(waves, ins, sources))
    waves.write(result, ins.format, values)
    waves.set_scc(values != 0)


@instruction(f"s_{one_of('operation', LOGIC)}_saveexec_b(32|64)")
def save_exec(waves, ins, saved, source, *, operation):
    before = waves.read(waves.exec, ins.format)
    logic(waves, ins, waves.exec, source, waves.exec, operation=operation)
    waves.write(saved, ins.format, before)


@instruction(f"s_{one_of('operation', _LEAVE_SCC, ['mul|add_nc|sub_nc'])}(_[biu](8|16|32|64))+")
@instruction(f"s_{one_of('operation', ARITHMETIC, FLOAT)}_f(16|32)")
@instruction(f"v_s_{one_of('operation', FLOAT)}_f(16|32)")
def calculate(waves, ins, result, *sources, operation):
    format = ins.format if operation.startswith("pack") else ins.formats[-1]
    values = [waves.read(source, format) for source in sources]
    waves.write(result, ins.format, OPERATIONS[operation](*values))


@instruction("s_fmac_f(16|32)")
def accumulate(waves, ins, result, a, b):
    calculate(waves, ins, result, a, b, result, operation="fma")


def _write_with_carry(waves, ins, result, exact):
    """SCC is the carry, or for a signed format the overflow."""
    waves.write(result, ins.format, exact)
    waves.set_scc(exact != exact.astype(ins.format.dtype))


@instruction("s_(?P<operation>add|sub)(_co)?(?P<carry>c|b|_ci)?_[iu]32")
def add(waves, ins, result, a, b, *, operation, carry):
    a, b = (values.astype(np.int64) for values in _sources(waves, ins, (a, b)))
    _write_with_carry(waves, ins, result, OPERATIONS[operation](a, b + waves.scc if carry else b))


@instruction("s_lshl(?P<count>[1-4])_add_u32")
def shift_and_add(waves, ins, result, a, b, *, count):
    shifted = waves.read(a, U32).astype(np.int64) << int(count)
    _write_with_carry(waves, ins, result, shifted + waves.read(b, U32))


@instruction("s_(?P<operation>mov|add|mul)k(_co)?_i32")
def with_short_constant(waves, ins, result, constant, *, operation):
    values = _short_constant(waves, ins, constant).astype(np.int64)
    if operation == "add":
        _write_with_carry(waves, ins, result, waves.read(result, ins.format) + values)
    else:
        factor = waves.read(result, ins.format) if operation == "mul" else 1
        waves.write(result, ins.format, values * factor)


@instruction("s_cmovk_i32")
def move_short_constant_if(waves, ins, result, constant):
    choices = _short_constant(waves, ins, constant), waves.read(result, ins.format)
    waves.write(result, ins.format, np.where(waves.scc, *choices))


@instruction("s_(?P<operation>min|max)_[iu]32")
def extreme(waves, ins, result, *sources, operation):
    a, b = _sources(waves, ins, sources)
    waves.write(result, ins.format, OPERATIONS[operation](a, b))
    waves.set_scc(a < b if operation == "min" else a > b)


@instruction("s_bfe_[iu](32|64)")
def extract_field(waves, ins, result, a, control):
    control = waves.read(control, U32)
    start, length = control & (ins.format.bits - 1), (control >> 16) & 127
    values = numerics.bit_field(waves.read(a, ins.format), start, length)
    waves.write(result, ins.format, values)
    waves.set_scc(values != 0)


def _bit(waves, ins, position):
    return 1 << (waves.read(position, U32) & (ins.format.bits - 1)).astype(ins.format.dtype)


@instruction("s_bitset(?P<to>[01])_b(32|64)")
def set_bit(waves, ins, result, position, *, to):
    values, bit = waves.read(result, ins.format), _bit(waves, ins, position)
    waves.write(result, ins.format, values | bit if to == "1" else values & ~bit)


@instruction("s_bitcmp(?P<wanted>[01])_b(32|64)")
def compare_bit(waves, ins, a, position, *, wanted):
    is_set = (waves.read(a, ins.format) & _bit(waves, ins, position)) != 0
    waves.set_scc(is_set == (wanted == "1"))


@instruction(f"s_cmp(?P<short>k?)_{one_of('test', TESTS)}_{TYPE}")
def compare(waves, ins, a, b, *, short, test):
    b = _short_constant(waves, ins, b) if short else waves.read(b, ins.format)
    waves.set_scc(TESTS[test](waves.read(a, ins.format), b))


@instruction(f"s_cvt_{TYPE}_{TYPE}")
def convert_number(waves, ins, result, source):
    waves.write(result, ins.format, convert(waves.read(source, ins.formats[1]), ins.format))


@instruction("s_cvt_hi_f32_f16")
def convert_high_half(waves, ins, result, source):
    waves.write(result, F32, F16.decode(waves.word(source) >> 16))
