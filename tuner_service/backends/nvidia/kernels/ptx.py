"""Writes PTX: a whole kernel, or a part of one."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from tuner_service.compiler.text import commas
from tuner_service.problem.sizes import Size, evaluate, unknowns

WARP = 32
VECTOR_BYTES = 16
_ON_SIZES = {
    "Add": "add.s32",
    "Mul": "mul.lo.s32",
    "Div": "div.u32",
    "Min": "min.s32",
    "Max": "max.s32",
}
_REGISTERS = {"p": "pred", "rs": "b16", "r": "b32", "rd": "b64"}


@dataclass(frozen=True)
class Int:
    """A 32-bit register plus a constant, which stays apart so that it can end up in an address.

    Wherever an int stands for a size, it may be a `Size`, which the kernel is told at run time.
    """

    ptx: "Ptx"
    register: str
    constant: int = 0

    def __str__(self) -> str:
        if not self.constant:
            return self.register
        return self.ptx.pure("add.s32", self.register, self.constant)

    def __add__(self, other: "Number") -> "Int":
        if isinstance(other, int):
            return Int(self.ptx, self.register, self.constant + other)
        other = self.ptx.held(other)
        total = self.ptx.pure("add.s32", self.register, other.register)
        return Int(self.ptx, total, self.constant + other.constant)

    def __mul__(self, factor: int) -> "Number":
        if factor in (0, 1):
            return self if factor else 0
        return self.ptx.number("mul.lo.s32", self.register, factor) + self.constant * factor

    def __floordiv__(self, divisor: int) -> "Int":
        """Below 2^31. `ptxas` does not turn a constant divisor into a product by itself."""
        if isinstance(divisor, Size):
            return self.ptx.number("div.u32", self, divisor)
        if divisor.bit_count() > 1:
            shift = divisor.bit_length() - 1
            high = self.ptx.number("mul.hi.u32", self, 2 ** (32 + shift) // divisor + 1)
            return self.ptx.number("shr.u32", high, shift)
        return self.ptx.number("shr.u32", self, divisor.bit_length() - 1) if divisor > 1 else self

    def __mod__(self, divisor: int) -> "Number":
        if isinstance(divisor, Size) or divisor.bit_count() > 1:
            return self + self // divisor * -divisor
        return self.ptx.number("and.b32", self, divisor - 1) if divisor > 1 else 0

    def __xor__(self, other: "Number") -> "Int":
        return self.ptx.number("xor.b32", self, other) if other else self

    __radd__, __rxor__ = __add__, __xor__


Number = int | Int
Condition = str | None
"""A predicate register, or None for what always holds."""


def vector(registers: Sequence[object]) -> str:
    return f"{{{commas(registers)}}}"


class Ptx:
    """A sequence of instructions, on the pointers of a kernel's inputs and then its result."""

    def __init__(self) -> None:
        self.pointers: list[str] = []
        self._lines: list[str] = []
        self._counts: Counter[str] = Counter()
        self._known: dict[str, str] = {}
        self.unknowns: dict[str, str] = {}
        """By name, the registers that hold run-time sizes."""
        self._sizes: dict[str, str] = {}
        self._at_entry: list[str] = []

    def new(self, kind: str = "r") -> str:
        self._counts[kind] += 1
        return f"%{kind}{self._counts[kind]}"

    def do(self, name: str, *operands: object, when: Condition = None) -> None:
        text = f"{name} {commas(map(self._operand, operands))}".rstrip()
        self._lines.append(f"@{when} {text};" if when else f"{text};")

    def op(self, name: str, *operands: object, kind: str = "r") -> str:
        self.do(name, result := self.new(kind), *operands)
        return result

    def pure(self, name: str, *operands: object, kind: str = "r") -> str:
        """Emitted once and then reused, so no operand may be a mutable register."""
        key = f"{name} {commas(map(self._operand, operands))}"
        if key not in self._known:
            self._known[key] = self.op(name, *operands, kind=kind)
        return self._known[key]

    def _operand(self, value: object) -> str:
        if isinstance(value, Size):
            return self._size(value)
        return str((value + 2**31) % 2**32 - 2**31 if isinstance(value, int) else value)

    def _size(self, size: int) -> str:
        """Computed once, at the kernel's entry."""

        def apply(kind: str, one: str, other: str) -> str:
            self._at_entry.append(f"{_ON_SIZES[kind]} {(result := self.new())}, {one}, {other};")
            return result

        for name in (atom.name for atom in unknowns([size]) if atom.name not in self.unknowns):
            self.unknowns[name] = self._sizes[name] = self.new()
            self._at_entry.append(f"ld.param.u32 {self.unknowns[name]}, [{name}];")
        return evaluate(size, self._sizes, self._operand, apply)

    def variable(self, start: object) -> str:
        return self.op("mov.b32", start)

    def read(self, variable: str) -> Int:
        return Int(self, self.op("mov.b32", variable))

    def held(self, number: Number) -> Int:
        return number if isinstance(number, Int) else self.number("mov.b32", number)

    def below(self, value: Number, limit: int, also: Condition = None) -> str:
        """A predicate for 0 <= value < limit."""
        name, rest = ("setp.lt.and.u32", [also]) if also else ("setp.lt.u32", [])
        return self.pure(name, value, limit, *rest, kind="p")

    def at(self, pointer: str, offset: Number, item_bytes: int) -> str:
        """An address in global memory."""
        if isinstance(offset, int):
            return f"[{self.pure('add.s64', pointer, str(offset * item_bytes), kind='rd')}]"
        offset = self.held(offset)
        # A far constant may have wrapped around in 32 bits, as its register may.
        near = offset.constant if abs(offset.constant) < 2**20 else 0
        address = self.pure("mad.wide.s32", offset + -near, item_bytes, pointer, kind="rd")
        return f"[{address}+{near * item_bytes}]"

    @contextmanager
    def loop(self, counter: str, above: int) -> Iterator[None]:
        """Runs once, and again while the variable is above that number."""
        label = self._label()
        self._lines.append(f"{label}:")
        yield
        self.do("bra.uni", label, when=self.op("setp.gt.s32", counter, above, kind="p"))

    def repeat(self, count: int, unrolled: int = 4) -> Iterator[Number]:
        """`range(count)`, as a loop of the kernel if it is long. A run-time one may be overrun."""
        if isinstance(count, Size):
            left = self.variable(count)
            with self.loop(left, 0):
                done = self.read(left) * -1 + count
                yield from (done + i for i in range(unrolled))
                self.do("sub.s32", left, left, unrolled)
            return
        if count <= 2 * unrolled:
            yield from range(count)
            return
        left, rest = self.variable(count), count % unrolled
        with self.loop(left, rest):
            done = self.read(left) * -1 + count
            yield from (done + i for i in range(unrolled))
            self.do("sub.s32", left, left, unrolled)
        yield from range(count - rest, count)

    def _label(self) -> str:
        return self.new("L").removeprefix("%")

    def number(self, name: str, *operands: object) -> Int:
        return Int(self, self.pure(name, *operands))

    @property
    def body(self) -> list[str]:
        counts = self._counts
        registers = (f".reg .{t} %{kind}<{counts[kind] + 1}>;" for kind, t in _REGISTERS.items())
        return [*registers, *self._at_entry, *self._lines]


class PtxKernel(Ptx):
    """Workgroups have one dimension."""

    def __init__(self, inputs: int, threads: int) -> None:
        super().__init__()
        self.threads = threads
        self.workgroups = self.shared_bytes = 0
        self.directives: list[str] = []
        self.pointers = [
            self.op("cvta.to.global.u64", self.op("ld.param.u64", f"[p{i}]", kind="rd"), kind="rd")
            for i in range(inputs + 1)
        ]
        self.thread = self.number("mov.u32", "%tid.x")
        self.shared = self.number("mov.u32", "shared")
        self.workgroup = self.number("mov.u32", "%ctaid.x")

    def in_shared(self, byte: Number) -> str:
        address = self.shared + byte
        return f"[{address.register}+{address.constant}]"

    def reserve(self, shared_bytes: int) -> None:
        self.shared_bytes = max(self.shared_bytes, shared_bytes)

    def barrier(self) -> None:
        self.do("bar.sync", 0)

    @contextmanager
    def task(self, workgroups: int) -> Iterator[Int]:
        """Adds workgroups to the grid, with code of their own and ids from zero."""
        own = self.workgroup + -self.workgroups
        self.workgroups += workgroups
        with self._unless(self.op("setp.ge.u32", self.workgroup, self.workgroups, kind="p")):
            yield own

    @contextmanager
    def if_unaligned(self) -> Iterator[None]:
        """Code that runs in place of the rest if any tensor is not aligned to 16 bytes."""
        bits = "0"
        for pointer in self.pointers:
            bits = self.op("or.b32", self.op("cvt.u32.u64", pointer), bits)
        rest = self.op("and.b32", bits, VECTOR_BYTES - 1)
        with self._unless(self.op("setp.eq.u32", rest, 0, kind="p")):
            yield
        self.workgroups = 0

    @contextmanager
    def _unless(self, skipped: str) -> Iterator[None]:
        label, known = self._label(), dict(self._known)
        self.do("bra.uni", label, when=skipped)
        yield
        self.do("ret")
        self._lines.append(f"{label}:")
        self._known = known

    def text(self, name: str) -> str:
        pointers = (f".param .u64 p{i}" for i in range(len(self.pointers)))
        parameters = commas([*pointers, *(f".param .u32 {name}" for name in self.unknowns)])
        head = [
            ".version 7.5",
            ".target sm_80",
            ".address_size 64",
            ".extern .shared .align 128 .b8 shared[];",
            f".visible .entry {name}({parameters})",
            f".maxntid {self.threads}, 1, 1",
            *self.directives,
        ]
        return "\n".join([*head, "{", *self.body, "ret;", "}", ""])
