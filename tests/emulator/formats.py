"""Number formats. Registers hold unsigned bits, which a format decodes and encodes."""

import numpy as np


class Format:
    def __init__(self, dtype: str, bits: int | None = None) -> None:
        self.dtype = np.dtype(dtype)
        self.bits = bits or 8 * self.dtype.itemsize
        self.size = self.bits // 8
        self.storage = np.dtype(f"u{self.size}")
        self.is_float = self.dtype.kind == "f"
        self.is_signed = self.dtype.kind == "i"

    def decode(self, raw: np.ndarray) -> np.ndarray:
        """Takes the low bits of a wider register."""
        return raw.astype(self.storage, copy=False).view(self.dtype)

    def encode(self, values: np.ndarray) -> np.ndarray:
        """Rounds floats to the nearest, and wraps integers."""
        return values.astype(self.dtype, copy=False).view(self.storage)

    def unpack(self, words: np.ndarray) -> np.ndarray:
        """The elements that the last axis of `words` holds, lowest bits first."""
        return self.decode(np.ascontiguousarray(words).view(self.storage))

    def saturate(self, values: np.ndarray) -> np.ndarray:
        """To [0, 1] for a float, and to its whole range for an integer. NaN gives 0."""
        if self.is_float:
            return np.clip(np.nan_to_num(values), 0, 1)
        limits = np.iinfo(self.dtype)
        wide = np.nan_to_num(values.astype(np.longdouble if self.bits == 64 else np.float64))
        return np.clip(wide, limits.min, limits.max).astype(self.dtype)


class BFloat16(Format):
    def decode(self, raw):
        return (raw.astype(np.uint32) << 16).view(np.float32)

    def encode(self, values):
        bits = values.astype(np.float32, copy=False).view(np.uint32)
        rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
        return np.where(np.isnan(values), 0x7FFF, rounded).astype(np.uint16)


class TensorFloat32(Format):
    def decode(self, raw):
        return (raw.astype(np.uint32) & 0xFFFFE000).view(np.float32)


class Integer24(Format):
    def decode(self, raw):
        return super().decode(raw) << 8 >> 8


class Predicate(Format):
    def __init__(self) -> None:
        super().__init__("?")
        self.storage = self.dtype


class Pair(Format):
    """Two 16-bit numbers in a word. Their values have a last axis of 2."""

    def __init__(self, half: Format) -> None:
        super().__init__(half.dtype.str, 32)
        self.half = half

    def decode(self, raw):
        return self.half.unpack(raw.astype(np.uint32, copy=False)[..., None])

    def encode(self, values):
        return np.ascontiguousarray(self.half.encode(values)).view(np.uint32)[..., 0]


# PTX calls signed integers s, and AMD calls them i.
FORMATS = {
    f"{letter}{8 * size}": Format(f"{kind}{size}")
    for letter, kind in {"b": "u", "u": "u", "s": "i", "i": "i", "f": "f"}.items()
    for size in (1, 2, 4, 8)
    if (kind, size) != ("f", 1)
}
FORMATS["bf16"] = BFloat16("f4", 16)
FORMATS["tf32"] = FORMATS["xf32"] = TensorFloat32("f4")
FORMATS["u24"], FORMATS["i24"] = Integer24("u4"), Integer24("i4")
FORMATS |= {f"{name}x2": Pair(FORMATS[name]) for name in ("f16", "bf16", "s16", "u16")}
FORMATS["pred"] = Predicate()
U32, U64, I32, I64 = (FORMATS[name] for name in ("u32", "u64", "i32", "i64"))
F16, F32, F64 = (FORMATS[name] for name in ("f16", "f32", "f64"))


def side_by_side(registers: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """Stacks along a new last axis. A register may hold one value for many threads."""
    stacked = np.empty((*shape, len(registers)), registers[0].dtype)
    for index, register in enumerate(registers):
        stacked[..., index] = register
    return stacked
