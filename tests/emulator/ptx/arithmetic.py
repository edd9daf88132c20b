"""Arithmetic, comparisons and conversions, for integers, floats and pairs of halves."""

import operator

import numpy as np

from .. import numerics
from ..formats import FORMATS, I32, U32, Pair
from .syntax import instruction

PREDICATE = FORMATS["pred"]
LOGIC = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}


def divide(a, b):
    """Integers round towards zero."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


OPERATIONS = LOGIC | {
    "not": operator.invert,
    "add": operator.add,
    "sub": operator.sub,
    "neg": operator.neg,
    "abs": np.abs,
    "sad": lambda a, b, c: np.maximum(a, b) - np.minimum(a, b) + c,
    "div": divide,
    "rem": np.fmod,
    "fma": numerics.fused_multiply_add,
    "copysign": lambda sign, size: np.copysign(size, sign),
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "ex2": np.exp2,
    "lg2": np.log2,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
}
INTEGER_ROUNDING = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}
LARGEST = {FORMATS["f16"]: 65504.0, FORMATS["bf16"]: 255 * 2.0**120}
DIRECTIONS = {"rz": 0, "rm": -np.inf, "rp": np.inf}


def _direction(ins) -> float | None:
    return DIRECTIONS.get(ins.modifiers[0]) if ins.modifiers else None


def _flushed(ins, values):
    """With `ftz`, an f32's subnormals are zeros of their sign."""
    if "ftz" not in ins.modifiers or ins.formats[-1] is not FORMATS["f32"]:
        return values
    return np.where(np.abs(values) < np.finfo(np.float32).tiny, values * 0, values)


def read_source(threads, ins, name):
    """Wider than its format, where the result must first be known more exactly."""
    values = _flushed(ins, threads.read(name, ins.formats[-1]))
    if _direction(ins) is not None:
        return values.astype(np.longdouble)
    saturates = "sat" in ins.modifiers and ins.opcode != "cvt" and ins.format.is_signed
    return numerics.widen(values) if saturates else values


def finished(ins, values):
    """Applies the modifiers that round and clamp."""
    values = _flushed(ins, values)
    if (towards := _direction(ins)) is not None:
        values = numerics.round_directed(values, getattr(ins.format, "half", ins.format), towards)
    if "relu" in ins.modifiers:
        return np.maximum(values, 0)
    return ins.format.saturate(values) if "sat" in ins.modifiers else values


@instruction("|".join(OPERATIONS), "rn rz rm rp ftz approx full sat relu")
def calculate(threads, ins, result, *sources):
    values = [read_source(threads, ins, source) for source in sources]
    threads.write(result, ins.format, finished(ins, OPERATIONS[ins.opcode](*values)))


@instruction("min|max", "ftz NaN relu")
def extreme(threads, ins, result, a, b):
    smaller, larger = (np.minimum, np.maximum) if "NaN" in ins.modifiers else (np.fmin, np.fmax)
    choose = smaller if ins.opcode == "min" else larger
    values = choose(threads.read(a, ins.format), threads.read(b, ins.format))
    threads.write(result, ins.format, finished(ins, values))


@instruction("mul|mad", "lo hi wide rn rz rm rp ftz")
def multiply(threads, ins, result, a, b, addend=None):
    format = ins.format
    a, b = read_source(threads, ins, a), read_source(threads, ins, b)
    if "wide" in ins.modifiers:
        format = FORMATS[f"{a.dtype.kind}{2 * format.bits}"]
        a = numerics.widen(a)
    elif format.is_float and addend:
        raise NotImplementedError("mad for floats, where compilers use fma")
    values = numerics.multiply_high(a, b) if "hi" in ins.modifiers else a * b
    values = values + threads.read(addend, format) if addend else values
    threads.write(result, format, finished(ins, values))


@instruction("mul24|mad24", "lo")
def multiply_24_bits(threads, ins, result, a, b, addend="0"):
    narrow = FORMATS["i24" if ins.format.is_signed else "u24"]
    product = threads.read(a, narrow) * threads.read(b, narrow)
    threads.write(result, ins.format, product + threads.read(addend, ins.format))


@instruction("dp4a|dp2a", "lo hi")
def dot_product(threads, ins, result, a, b, addend):
    def elements(name, format, bits):
        element = FORMATS[f"{format.dtype.kind}{bits}"]
        return element.unpack(threads.read(name, U32)[:, None]).astype(np.int32)

    a = elements(a, ins.formats[0], 8 if ins.opcode == "dp4a" else 16)
    b = elements(b, ins.formats[1], 8)
    b = b[:, 2:] if "hi" in ins.modifiers else b[:, : a.shape[1]]
    threads.write(result, I32, (a * b).sum(1) + threads.read(addend, I32))


def _or_unordered(test):
    return lambda a, b: test(a, b) | numerics.unordered(a, b)


TESTS = {
    **numerics.COMPARISONS,
    **{f"{name}u": _or_unordered(test) for name, test in numerics.COMPARISONS.items()},
    "lo": operator.lt,
    "ls": operator.le,
    "hi": operator.gt,
    "hs": operator.ge,
    "nan": numerics.unordered,
    "num": lambda a, b: ~numerics.unordered(a, b),
}


def _compare(threads, ins, a, b):
    format = ins.formats[-1]
    return TESTS[ins.modifiers[0]](threads.read(a, format), threads.read(b, format))


@instruction("setp", " ".join([*TESTS, *LOGIC, "ftz"]))
def set_predicate(threads, ins, results, a, b, other=None):
    """`p|q` takes the two halves of a pair, or else the outcome and its opposite."""
    outcome = _compare(threads, ins, a, b)
    outcomes = list(outcome.T) if isinstance(ins.format, Pair) else [outcome, ~outcome]
    if other:
        outcomes = [LOGIC[ins.modifiers[1]](each, threads.predicate(other)) for each in outcomes]
    for name, values in zip(results.split("|"), outcomes, strict=False):
        threads.write(name, PREDICATE, values)


@instruction("set", " ".join([*TESTS, "ftz"]))
def set_number(threads, ins, result, a, b):
    outcome, format = _compare(threads, ins, a, b), ins.format
    if isinstance(ins.formats[-1], Pair) and not format.is_float:
        format = FORMATS["s16x2"]
    threads.write(result, format, np.where(outcome, 1 if format.is_float else -1, 0))


@instruction("cvt", " ".join([*INTEGER_ROUNDING, *DIRECTIONS, "rn rna ftz sat satfinite relu"]))
def convert(threads, ins, result, *sources):
    """Two sources fill a pair, the first its upper half."""
    target, values = ins.format, read_source(threads, ins, sources[0])
    if len(sources) == 2:
        values = np.stack(
            np.broadcast_arrays(read_source(threads, ins, sources[1]), values), axis=1
        )
    if target is FORMATS["tf32"]:
        bits = values.view(np.uint32)
        half = 0x1000 if "rna" in ins.modifiers else 0xFFF + ((bits >> 13) & 1)
        values = target.decode(np.where(np.isfinite(values), bits + half, bits))
    elif ins.modifiers and ins.modifiers[0] in INTEGER_ROUNDING:
        values = INTEGER_ROUNDING[ins.modifiers[0]](values)
        values = values if target.is_float else target.saturate(values)
    elif "satfinite" in ins.modifiers:
        largest = LARGEST[getattr(target, "half", target)]
        values = np.clip(values, -largest, largest)
    threads.write_extended(result, target, finished(ins, values))


@instruction(r"cvt\.pack", "sat")
def pack_integers(threads, ins, result, high, low, rest="0"):
    """`rest` is shifted up to make room for the two."""
    packed = threads.read(rest, U32)
    for source in high, low:
        bits = ins.format.encode(ins.format.saturate(threads.read(source, I32)))
        packed = (packed << ins.format.bits) | bits
    threads.write(result, U32, packed)
