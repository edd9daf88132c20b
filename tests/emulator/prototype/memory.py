# ruff: noqa
# fmt: off
"""Checked memories shared by both interpreters. Addresses are 1-D int64 arrays."""
import numpy as np

WINDOW = 36  # Allocation i lives at (i + 1) << WINDOW.


class Fault(Exception):
    pass


def _cells(data, n):
    return np.ndarray((len(data) - n + 1,), f"V{n}", data, strides=(1,))


def gather(data, at, n):
    return _cells(data, n)[at].view(np.uint8).reshape(-1, n)


def scatter(data, at, rows):
    n = rows.shape[1]
    _cells(data, n)[at] = np.ascontiguousarray(rows).view(f"V{n}")[:, 0]


class Global:
    def __init__(self, blobs):
        self.size = np.array([0, *map(len, blobs), 0])
        self.start = np.cumsum(self.size) - self.size
        self.data = np.frombuffer(b"".join(blobs) + bytes(64), np.uint8).copy()

    def _flat(self, addr, n, what):
        which, off = np.clip(addr >> WINDOW, 0, len(self.size) - 1), addr & ((1 << WINDOW) - 1)
        # LLVM widens a 12-byte load to an aligned 16, so a load may overhang up to that alignment.
        if (bad := off + n > (self.size[which] + 15 & ~15 if what == "load" else self.size[which])).any():
            i = bad.argmax()
            raise Fault(f"global {what} of {n} B out of bounds at {addr[i]:#x}, size {self.size[which[i]]:#x}")
        return self.start[which] + off

    def load(self, addr, n, who=None):
        return gather(self.data, self._flat(addr, n, "load"), n)

    def store(self, addr, rows, who=None):
        scatter(self.data, self._flat(addr, rows.shape[1], "store"), rows)

    def add(self, blob):
        count = len(self.size) - 2
        self.__init__([*map(self.blob, range(count)), bytes(blob)])
        return count + 1 << WINDOW

    def blob(self, i):
        return self.data[self.start[i + 1] :][: self.size[i + 1]].tobytes()


class Private:
    """`owner[thread]` picks the copy. It starts as NaNs."""

    def __init__(self, size, owner):
        self.size, self.base = size, owner * size
        self.data = np.full(size * (owner.max() + 1) + 64, 255, np.uint8)

    def _flat(self, addr, n, who):
        if (bad := (addr < 0) | (addr + n > self.size)).any():
            raise Fault(f"{type(self).__name__} access of {n} B at {addr[bad.argmax()]} of {self.size}")
        return self.base[who] + addr

    def load(self, addr, n, who):
        return gather(self.data, self._flat(addr, n, who), n)

    def store(self, addr, rows, who):
        scatter(self.data, self._flat(addr, rows.shape[1], who), rows)


class Shared(Private):
    """Lockstep would hide a missing barrier, so note which wave touched each byte since the last."""

    MANY = 255

    def __init__(self, size, owner, wave):
        super().__init__(size, owner)
        self.wave = (wave + 1).astype(np.uint8)
        self.reader, self.writer = np.zeros_like(self.data), np.zeros_like(self.data)

    def barrier(self):
        self.reader[:] = self.writer[:] = 0

    def _mark(self, log, at, me, n):
        old = gather(log, at, n)
        mine = np.where((old == 0) | (old == me), me, np.uint8(self.MANY))
        scatter(log, at, mine)
        if (lost := gather(log, at, n) != mine).any():
            log[(at[:, None] + np.arange(n))[lost]] = self.MANY

    def load(self, addr, n, who):
        at, me = self._flat(addr, n, who), self.wave[who][:, None]
        wrote = gather(self.writer, at, n)
        if wrote.any() and (bad := (wrote != 0) & (wrote != me) & (wrote != self.MANY)).any():
            raise Fault(f"race: shared byte {addr[bad.any(1).argmax()]} read after another wave's write")
        self._mark(self.reader, at, me, n)
        return gather(self.data, at, n)

    def store(self, addr, rows, who):
        n = rows.shape[1]
        at, me = self._flat(addr, n, who), self.wave[who][:, None]
        changed = gather(self.data, at, n) != rows
        for log, what in ((self.reader, "read"), (self.writer, "write")):
            seen = gather(log, at, n)
            if (bad := changed & (seen != 0) & (seen != me)).any():
                raise Fault(f"race: shared byte {addr[bad.any(1).argmax()]} written after another wave's {what}")
        self._mark(self.writer, at, me, n)
        scatter(self.data, at, rows)
        if (gather(self.data, at, n) != rows).any():
            raise Fault("race: two threads write different values to one shared byte")


def from_bf16(bits):
    return (bits.astype(np.uint32) << 16).view(np.float32)


def to_bf16(x):
    bits = np.asarray(x, np.float32).view(np.uint32)
    return np.where(np.isnan(x), 0x7FFF, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)


def elements(words, kind):
    """Unpacks the last axis of 32-bit words into numbers."""
    words = np.ascontiguousarray(words)
    if kind == "bf16":
        return from_bf16(words.view(np.uint16)).astype(np.float64)
    if kind in ("tf32", "xf32"):
        words, kind = words & np.uint32(0xFFFFE000), "f32"
    dtype = {"f16": "f2", "f32": "f4", "s8": "i1", "i8": "i1", "u8": "u1", "s32": "i4", "i32": "i4"}[kind]
    return words.view(dtype).astype(np.float64)
