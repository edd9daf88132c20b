"""The state of a batch of workgroups. A register has a value for each thread, or one for all."""

from contextlib import contextmanager
from math import prod

import numpy as np

from ..formats import Format, side_by_side
from ..launch import Launch, coordinates
from ..machine import Machine
from ..memory import PrivateMemory, threads_in
from ..shared import SharedMemory

WARP = 32


def uniform(value: int) -> np.ndarray:
    return np.array([value % (1 << 64)], np.uint64)


class Registers(dict):
    """Also holds the literals, and the addresses of variables."""

    def __init__(self, stems: set[str]) -> None:
        self.stems = stems

    def __missing__(self, name: str) -> np.ndarray:
        if name[0] in "-0123456789":
            is_float = name[:2].lower() in ("0f", "0d")
            self[name] = uniform(int(name[2:], 16) if is_float else int(name.rstrip("U"), 0))
            return self[name]
        if name in self.stems or name.rstrip("0123456789") in self.stems:
            return uniform(-1)  # Never written.
        raise NotImplementedError(f"unknown operand {name}")


class Threads(Machine):
    def __init__(self, kernel, launch: Launch, workgroups: np.ndarray, symbols, counters) -> None:
        size = prod(launch.block)
        padded = size + -size % WARP
        self.count = padded * len(workgroups)
        self.ids = np.arange(self.count)
        self.lanes = self.ids % WARP
        shared_size = kernel.static_shared + launch.dynamic_shared
        shared = SharedMemory(shared_size, len(workgroups), padded, WARP)
        super().__init__(kernel, self.ids % padded < size, shared)
        self.counters = counters
        local = PrivateMemory(kernel.local_size, self.ids)
        self.spaces = {"global": launch.memory, "shared": shared, "local": local}

        self.registers = Registers(kernel.register_stems)
        self.registers.update({name: uniform(address) for name, address in symbols.items()})
        self.registers["%laneid"] = self.lanes.astype(np.uint32)
        self.registers["%warpid"] = (self.ids % padded // WARP).astype(np.uint32)
        self.registers["WARP_SZ"] = uniform(WARP)
        for name, flat, sizes in (
            ("tid", self.ids % padded, launch.block),
            ("ctaid", np.repeat(workgroups, padded), launch.grid),
        ):
            for axis, index, extent in zip("xyz", coordinates(flat, sizes), sizes, strict=True):
                self.registers[f"%{name}.{axis}"] = index if extent > 1 else uniform(0)
                self.registers[f"%n{name}.{axis}"] = uniform(extent)

    def running_changed(self) -> None:
        self.active = self.running
        """The running threads whose guard is true."""
        self.masked = not self.alone

    @contextmanager
    def only(self, condition: np.ndarray):
        before = self.active, self.masked
        if not condition.all():
            self.active, self.masked = self.active & condition, True
        yield
        self.active, self.masked = before

    @property
    def who(self) -> np.ndarray | slice:
        return threads_in(self.active)

    def warps_meet(self) -> bool:
        """Whether each running warp is here whole. If not, the threads stall until it is."""
        if self.alone:
            return True
        if self.place in self.stalled:
            self.rejoin()
            return False
        here = self.running.reshape(-1, WARP)
        absent = self.alive.reshape(-1, WARP) & ~here
        if (here.any(1) & absent.any(1)).any():
            self.stall()
            return False
        return True

    def read(self, name: str, format: Format) -> np.ndarray:
        return format.decode(self.registers[name])

    def read_each(self, name: str, format: Format) -> np.ndarray:
        """With a value for each thread, even if all are equal."""
        values = self.read(name, format)
        return values if len(values) == self.count else np.repeat(values, self.count)

    def read_vector(self, names: list[str], format: Format) -> np.ndarray:
        """The bits of several registers, with a row for each thread."""
        parts = [self.registers[name].astype(format.storage, copy=False) for name in names]
        return side_by_side(parts, (self.count,))

    def predicate(self, name: str) -> np.ndarray:
        if name[0] == "!":
            return ~self.predicate(name[1:])
        return self.registers[name].astype(bool, copy=False)

    def write(self, name: str, format: Format, values: np.ndarray) -> None:
        self.write_bits(name, format.encode(values))

    def write_extended(self, name: str, format: Format, values: np.ndarray) -> None:
        """For ld and cvt, whose register may be wider than their format."""
        bits = format.encode(values)
        if format.is_signed:
            bits = format.decode(bits).astype(np.uint64)
        self.write_bits(name, bits)

    def write_bits(self, name: str, bits: np.ndarray) -> None:
        if self.masked and name in self.registers:
            bits = np.where(self.active, bits, self.registers[name])
        self.registers[name] = bits
