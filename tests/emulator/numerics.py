"""Arithmetic that both instruction sets have and NumPy lacks. Integers wrap in their dtype."""

import operator

import numpy as np

COMPARISONS = {
    "eq": operator.eq,
    "ne": lambda a, b: (a < b) | (a > b),  # False for NaN, like the others.
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
}


def unordered(a, b):
    return (a != a) | (b != b)


def width(a) -> int:
    return 8 * a.dtype.itemsize


def widen(a):
    return a.astype(f"{a.dtype.kind}{2 * a.dtype.itemsize}")


def unsigned(a):
    return a.view(f"u{a.dtype.itemsize}")


def join(high, low):
    """Two 32-bit words as one of 64 bits."""
    return (high.astype(np.uint64) << 32) | low


def fused_multiply_add(a, b, c):
    """The product of two singles is exact in a double."""
    return a.astype(np.promote_types(a.dtype, np.float64)) * b + c


def round_directed(exact, format, towards: float):
    """`towards` is 0 or an infinity. `exact` must be in a wider format."""
    nearest = format.decode(format.encode(exact))
    too_large = abs(nearest) > abs(exact)
    too_small = abs(nearest) < abs(exact)
    outwards = np.sign(exact) == np.sign(towards)
    bits = format.encode(nearest)
    return format.decode(bits + (too_small & outwards) - (too_large & ~outwards))


def multiply_high(a, b):
    if width(a) < 64:
        return ((widen(a) * b) >> width(a)).astype(a.dtype)
    return ((a.astype(object) * b.astype(object)) >> 64).astype(a.dtype)


def bit_field(a, start, length):
    """Sign-extended if `a` is signed. NumPy's shifts by the width or more shift everything out."""
    start, length = start.astype(a.dtype), length.astype(a.dtype)
    spare = width(a) - np.minimum(length, width(a))
    return a >> start << spare >> spare


def leading_zeros(a):
    smeared = unsigned(a)
    for step in (1, 2, 4, 8, 16, 32):
        smeared = smeared | (smeared >> step)
    return np.bitwise_count(~smeared).astype(np.uint32)


def trailing_zeros(a):
    a = unsigned(a)
    return np.bitwise_count(~a & (a - 1)).astype(np.uint32)


def reverse_bits(a):
    return sum(((a >> bit) & 1) << (width(a) - 1 - bit) for bit in range(width(a)))


def truth_table(table: int, a, b, c):
    """Bit 4a + 2b + c of `table` is the result for the bits a, b and c."""
    result = a & 0
    for row in range(8):
        if (table >> row) & 1:
            result = result | (
                (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
            )
    return result


def accumulate(product, addend):
    """Adds a matrix product that was taken in floats, which are exact for 8-bit integers."""
    return product.astype(addend.dtype, copy=False) + addend
