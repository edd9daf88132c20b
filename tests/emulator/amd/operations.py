"""Plain functions of the operands, under the name that scalar, vector and packed forms share.

`v_min3_i32` is "min3" on int32 arrays. A result is converted to the instruction's first format.
"""

import operator

import numpy as np

from .. import numerics
from ..numerics import COMPARISONS, fused_multiply_add, join, width


def shift_left(a, count):
    return a << (count & (width(a) - 1))


def shift_right(a, count):
    """Arithmetic if `a` is signed."""
    return a >> (count & (width(a) - 1))


def permute_bytes(high, low, selectors):
    """A selector below 8 picks a byte, 8 to 11 a 16-bit part's sign, 12 zeros, and others ones."""
    both, value = join(high, low), 0
    for place in range(4):
        selector = (selectors >> (8 * place)) & 255
        byte = both >> (8 * selector)
        if selector.max() >= 8:
            sign = -((both >> (16 * (selector & 3) + 15)) & 1)
            fill = np.where(selector == 12, np.uint64(0), np.uint64(255))
            byte = np.where(selector < 8, byte, np.where(selector < 12, sign, fill))
        value = value | ((byte & 255) << (8 * place))
    return value


def first_bit_from_top(a):
    """The first one, or for a signed number the first bit that is unlike the sign."""
    a = np.where(a < 0, ~a, a)
    return np.where(a == 0, np.uint32(0xFFFFFFFF), numerics.leading_zeros(a))


def first_one_from_bottom(a):
    return np.where(a == 0, np.uint32(0xFFFFFFFF), numerics.trailing_zeros(a))


def absolute_difference(a, b):
    return np.maximum(a, b) - np.minimum(a, b)


def _of_three(first, second=None):
    return lambda a, b, c: (second or first)(first(a, b), c)


LOGIC = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "nand": lambda a, b: ~(a & b),
    "nor": lambda a, b: ~(a | b),
    "xnor": lambda a, b: ~(a ^ b),
    "andn1|and_not0": lambda a, b: ~a & b,
    "andn2|and_not1": lambda a, b: a & ~b,
    "orn1|or_not0": lambda a, b: ~a | b,
    "orn2|or_not1": lambda a, b: a | ~b,
    "lshl": shift_left,
    "lshr|ashr": shift_right,
    "abs": np.abs,
    "absdiff": absolute_difference,
    "bcnt0": lambda a: np.bitwise_count(~a),
    "bcnt1": np.bitwise_count,
}
"""As scalar instructions, these set SCC to whether the result is not zero."""

INTEGER = {
    "mul_hi": numerics.multiply_high,
    "lshlrev": lambda count, a: shift_left(a, count),
    "lshrrev|ashrrev": lambda count, a: shift_right(a, count),
    "add3": _of_three(operator.add),
    "or3": _of_three(operator.or_),
    "xor3": _of_three(operator.xor),
    "and_or": _of_three(operator.and_, operator.or_),
    "xad": _of_three(operator.xor, operator.add),
    "lshl_add": _of_three(shift_left, operator.add),
    "lshl_or": _of_three(shift_left, operator.or_),
    "add_lshl": _of_three(operator.add, shift_left),
    "bfi": lambda mask, a, b: (mask & a) | (~mask & b),
    "bfm": lambda length, start: shift_left(shift_left(np.ones_like(length), length) - 1, start),
    "bfe": lambda a, start, length: numerics.bit_field(a, start & 31, length & 31),
    "bfrev|brev": numerics.reverse_bits,
    "bcnt": lambda a, addend: np.bitwise_count(a) + addend,
    "ffbh|flbit|clz|cls": first_bit_from_top,
    "ffbl|ff1|ctz": first_one_from_bottom,
    "ff0": lambda a: first_one_from_bottom(~a),
    "perm": permute_bytes,
    "alignbit": lambda high, low, count: join(high, low) >> (count & 31),
    "alignbyte": lambda high, low, count: join(high, low) >> (8 * (count & 3)),
    "pack_ll": lambda a, b: (a & 0xFFFF) | (b << 16),
    "pack_lh": lambda a, b: (a & 0xFFFF) | (b >> 16 << 16),
    "pack_hl": lambda a, b: (a >> 16) | (b << 16),
    "pack_hh": lambda a, b: (a >> 16) | (b >> 16 << 16),
    "sext": lambda a: a,
}

ARITHMETIC = {
    "add|add_nc": operator.add,
    "sub|sub_nc": operator.sub,
    "subrev|subrev_nc": lambda a, b: b - a,
    "mul|mul_lo": operator.mul,
    "mad|mad_legacy|madak|madmk": lambda a, b, c: a * b + c,
    "fma|fmaak|fmamk|fma_legacy": fused_multiply_add,
    # "min" passes over a NaN, and "minimum" returns it.
    "min|min_num": np.fmin,
    "max|max_num": np.fmax,
    "minimum": np.minimum,
    "maximum": np.maximum,
    "min3|min3_num": _of_three(np.fmin),
    "max3|max3_num": _of_three(np.fmax),
    "minimum3": _of_three(np.minimum),
    "maximum3": _of_three(np.maximum),
    "minmax|minmax_num": _of_three(np.fmin, np.fmax),
    "maxmin|maxmin_num": _of_three(np.fmax, np.fmin),
    "minimummaximum": _of_three(np.minimum, np.maximum),
    "maximumminimum": _of_three(np.maximum, np.minimum),
    "med3|med3_num": lambda a, b, c: np.fmax(np.fmin(a, b), np.fmin(np.fmax(a, b), c)),
}

FLOAT = {
    "trunc": np.trunc,
    "rndne": np.rint,
    "floor": np.floor,
    "ceil": np.ceil,
    "fract": lambda a: a - np.floor(a),
    "rcp|rcp_iflag": np.reciprocal,
    "sqrt": np.sqrt,
    "rsq": lambda a: 1 / np.sqrt(a),
    "exp": np.exp2,
    "log": np.log2,
    "sin": lambda turns: np.sin(2 * np.pi * turns.astype(np.float64)),
    "cos": lambda turns: np.cos(2 * np.pi * turns.astype(np.float64)),
    "frexp_mant": lambda a: np.frexp(a)[0],
    "frexp_exp": lambda a: np.frexp(a)[1],
    # Division is a sequence that ends in div_fixup, which here does all of it.
    "div_fmas": fused_multiply_add,
    "div_fixup|div_fixup_legacy": lambda quotient, divisor, dividend: dividend / divisor,
}

OPERATIONS = {
    name: function
    for names, function in (LOGIC | INTEGER | ARITHMETIC | FLOAT).items()
    for name in names.split("|")
}

TESTS = COMPARISONS | {
    "lg": COMPARISONS["ne"],
    "o": lambda a, b: ~numerics.unordered(a, b),
    "u": numerics.unordered,
}
TESTS |= {
    f"n{name}": lambda a, b, test=TESTS[name]: ~test(a, b)
    for name in ("eq", "lg", "lt", "le", "gt", "ge")
}


def one_of(group: str, *tables) -> str:
    """A named group, for the table's patterns, that matches any name in `tables`."""
    return f"(?P<{group}>{'|'.join(name for table in tables for name in table)})"


def convert(values, format):
    """A float becomes an integer towards zero, and saturates."""
    return format.saturate(values) if values.dtype.kind == "f" and not format.is_float else values
