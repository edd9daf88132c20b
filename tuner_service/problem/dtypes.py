"""Element types, under their MLIR names."""

from typing import Literal

DType = Literal["f32", "f16", "bf16", "i8", "u8", "i32"]

BYTES: dict[str, int] = {"f32": 4, "f16": 2, "bf16": 2, "i8": 1, "u8": 1, "i32": 4}
INTEGER_RANGE: dict[str, tuple[int, int]] = {
    "i8": (-128, 127),
    "u8": (0, 255),
    "i32": (-(2**31), 2**31 - 1),
}


def is_integer(dtype: str) -> bool:
    return dtype in INTEGER_RANGE


def accumulator(dtype: str) -> DType:
    return "i32" if is_integer(dtype) else "f32"


def default_output(dtype: DType) -> DType:
    return "i32" if is_integer(dtype) else dtype
