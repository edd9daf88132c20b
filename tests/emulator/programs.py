"""Random expressions, as LLVM IR and as NumPy's answer. LLVM then picks the instructions."""

import operator
import random
import subprocess
from typing import NamedTuple

import ml_dtypes
import numpy as np
from iree.compiler.tools.binaries import find_tool

WORKGROUPS, THREADS = 2, 64
COUNT = WORKGROUPS * THREADS
SLOT = 32 * COUNT
"""The bytes of each input and each result."""

INTEGERS = {f"i{8 * size}": np.dtype(f"i{size}") for size in (1, 2, 4, 8)}
FLOATS = {"half": np.dtype("f2"), "bfloat": np.dtype(ml_dtypes.bfloat16), "float": np.dtype("f4")}
DTYPES = INTEGERS | FLOATS


def unsigned(a):
    return a.view(f"u{a.itemsize}")


def on_unsigned(function):
    return lambda *values: function(*map(unsigned, values))


INTEGER_OPERATIONS = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": operator.lshift,
    "ashr": operator.rshift,
    "lshr": on_unsigned(operator.rshift),
    "udiv": on_unsigned(operator.floordiv),
    "urem": on_unsigned(operator.mod),
    "srem": np.fmod,
    "llvm.smin": np.minimum,
    "llvm.smax": np.maximum,
    "llvm.umin": on_unsigned(np.minimum),
    "llvm.umax": on_unsigned(np.maximum),
    "llvm.usub.sat": on_unsigned(lambda a, b: np.maximum(a, b) - b),
    "llvm.ctpop": on_unsigned(np.bitwise_count),
}
FLOAT_OPERATIONS = {
    "fadd": operator.add,
    "fsub": operator.sub,
    "fmul": operator.mul,
    "fdiv": operator.truediv,
    "fneg": operator.neg,
    "llvm.fabs": np.abs,
    "llvm.floor": np.floor,
    "llvm.roundeven": np.rint,
    "llvm.minimum": np.minimum,
    "llvm.maximum": np.maximum,
    "llvm.minnum": np.fmin,
    "llvm.maxnum": np.fmax,
}
UNARY = ("llvm.ctpop", "fneg", "llvm.fabs", "llvm.floor", "llvm.roundeven")
INTEGER_TESTS = {"eq": operator.eq, "slt": operator.lt, "uge": on_unsigned(operator.ge)}
FLOAT_TESTS = {"olt": operator.lt, "une": operator.ne, "ugt": lambda a, b: ~(a <= b)}


class Value(NamedTuple):
    type: str
    name: str
    numbers: np.ndarray
    """A row for each thread."""

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


class Program:
    """`results[i]` is what the kernel stores in slot i of its second argument."""

    def __init__(self, seed: int | str, expressions: int) -> None:
        self.random, self.lines, self.inputs, self.results = random.Random(seed), [], [], []
        self.generator = np.random.default_rng(self.random.getrandbits(64))
        for slot in range(expressions):
            self.width = self.random.choice([1, 1, 2, 4])
            # What is equal across a workgroup goes to AMD's scalar unit.
            self.indices = self.random.choice([["%thread"], ["%group"], ["%thread", "%group"]])
            with np.errstate(all="ignore"):
                value = self.expression(self.random.choice([*DTYPES]), self.random.randint(1, 3))
            self.lines.append(f"store {value}, {self.pointer('%out', slot, value.type, '%thread')}")
            self.results.append(value.numbers)

    def type(self, element: str) -> str:
        return element if self.width == 1 else f"<{self.width} x {element}>"

    def emit(self, element: str, text: str, numbers: np.ndarray) -> Value:
        self.lines.append(f"%v{len(self.lines)} = {text}")
        numbers = numbers.astype(DTYPES.get(element, bool))
        return Value(self.type(element), f"%v{len(self.lines) - 1}", numbers)

    def pointer(self, buffer: str, slot: int, type: str, index: str) -> str:
        name, space = f"%p{len(self.lines)}", "ptr addrspace(1)"
        self.lines.append(f"{name}.slot = getelementptr i8, {space} {buffer}, i32 {slot * SLOT}")
        self.lines.append(f"{name} = getelementptr {type}, {space} {name}.slot, i32 {index}")
        return f"{space} {name}"

    def constant(self, element: str, number) -> Value:
        name = f"{number}" if self.width == 1 else f"splat ({element} {number})"
        return Value(
            self.type(element), name, np.full((COUNT, self.width), number, DTYPES[element])
        )

    def load(self, element: str) -> Value:
        shape, index = (COUNT, self.width), self.random.choice(self.indices)
        if element in FLOATS:
            numbers = self.generator.normal(0, 8, shape)
        else:
            numbers = self.generator.integers(-(2**63), 2**63, shape) >> self.random.choice([0, 60])
        numbers = numbers.astype(DTYPES[element])
        self.inputs.append(numbers.tobytes().ljust(SLOT, b"\0"))
        pointer = self.pointer("%in", len(self.inputs) - 1, self.type(element), index)
        seen = numbers if index == "%thread" else numbers[np.arange(COUNT) // THREADS]
        return self.emit(element, f"load {self.type(element)}, {pointer}", seen)

    def expression(self, element: str, depth: int) -> Value:
        if depth == 0:
            return self.load(element)
        kinds = [self.operation] * 4 + [self.conversion, self.selection]
        return self.random.choice(kinds + [self.shuffle] * (self.width > 1))(element, depth - 1)

    def operand(self, element: str, depth: int) -> Value:
        if self.random.random() < 0.7:
            return self.expression(element, depth)
        numbers = [0.5, -4.0, 6.0, 1.0] if element in FLOATS else [1, 3, 8, 16, -1, 127, -100]
        return self.constant(element, self.random.choice(numbers))

    def apply(self, element: str, name: str, a: Value, *others: Value) -> Value:
        function = (INTEGER_OPERATIONS | FLOAT_OPERATIONS)[name]
        numbers = function(*(each.numbers for each in (a, *others)))
        if name.startswith("llvm."):
            arguments = ", ".join(map(str, (a, *others)))
            return self.emit(element, f"call {a.type} @{name}({arguments})", numbers)
        return self.emit(element, ", ".join([f"{name} {a}", *(b.name for b in others)]), numbers)

    def operation(self, element: str, depth: int) -> Value:
        name = self.random.choice(
            [*(FLOAT_OPERATIONS if element in FLOATS else INTEGER_OPERATIONS)]
        )
        a = self.expression(element, depth)
        if name in UNARY:
            return self.apply(element, name, a)
        b = self.operand(element, depth)
        if name in ("shl", "ashr", "lshr", "udiv", "urem", "srem"):
            b = self.apply(element, "and", b, self.constant(element, 8 * b.numbers.itemsize - 1))
        if name in ("udiv", "urem", "srem"):
            b = self.apply(element, "or", b, self.constant(element, 1))
        if name == "fdiv":  # The sign of a zero is too loosely defined to divide by.
            b = self.apply(element, "llvm.maxnum", b, self.constant(element, 0.5))
        return self.apply(element, name, a, b)

    def conversion(self, element: str, depth: int) -> Value:
        size = DTYPES[element].itemsize
        origin = self.random.choice([name for name in DTYPES if DTYPES[name].itemsize != size])
        if "i64" in (origin, element) and FLOATS.keys() & {origin, element}:
            return self.expression(element, depth)  # NumPy has no exact answer.
        a, to = self.expression(origin, depth), self.type(element)
        narrows, numbers = size < a.numbers.itemsize, a.numbers
        if origin in INTEGERS and element in INTEGERS:
            name = "trunc" if narrows else self.random.choice(["sext", "zext"])
            numbers = unsigned(numbers) if name == "zext" else numbers
        elif origin in INTEGERS:
            name, numbers = "sitofp", numbers.astype(np.float32)
        elif element in FLOATS:
            name = "fptrunc" if narrows else "fpext"
        else:
            limits = np.iinfo(DTYPES[element])
            numbers = np.nan_to_num(numbers.astype(np.float64)).clip(limits.min, limits.max)
            return self.emit(element, f"call {to} @llvm.fptosi.sat({a})", numbers)
        return self.emit(element, f"{name} {a} to {to}", numbers)

    def selection(self, element: str, depth: int) -> Value:
        compared = self.random.choice([*DTYPES])
        kind, tests = ("fcmp", FLOAT_TESTS) if compared in FLOATS else ("icmp", INTEGER_TESTS)
        test = self.random.choice([*tests])
        a, b = self.expression(compared, depth), self.operand(compared, 0)
        holds = self.emit("i1", f"{kind} {test} {a}, {b.name}", tests[test](a.numbers, b.numbers))
        x, y = self.expression(element, depth), self.operand(element, 0)
        chosen = np.where(holds.numbers, x.numbers, y.numbers)
        return self.emit(element, f"select {holds}, {x}, {y}", chosen)

    def shuffle(self, element: str, depth: int) -> Value:
        a, b = self.expression(element, depth), self.expression(element, depth)
        picks = self.random.choices(range(2 * self.width), k=self.width)
        mask = f"{self.type('i32')} <{', '.join(f'i32 {pick}' for pick in picks)}>"
        numbers = np.concatenate([a.numbers, b.numbers], axis=1)[:, picks]
        return self.emit(element, f"shufflevector {a}, {b}, {mask}", numbers)


def compile_kernel(lines: list[str], arch: str, declarations: str = "") -> bytes:
    """LLVM IR that has %in, %out, %group, %local and %thread, as PTX or as an AMD code object."""
    if nvidia := arch.startswith("sm_"):
        triple, convention = "nvptx64-nvidia-cuda", "ptx_kernel"
        group, local = (f"nvvm.read.ptx.sreg.{name}.x" for name in ("ctaid", "tid"))
    else:
        triple, convention = "amdgcn-amd-amdhsa", "amdgpu_kernel"
        group, local = (f"amdgcn.{name}.id.x" for name in ("workgroup", "workitem"))
    source = [
        declarations,
        f"define {convention} void @main(ptr addrspace(1) noalias %in, ptr addrspace(1) %out) {{",
        f"%group = call i32 @llvm.{group}()",
        f"%local = call i32 @llvm.{local}()",
        f"%first = mul i32 %group, {THREADS}",
        "%thread = add i32 %first, %local",
        *lines,
        "ret void }",
    ]
    flags = [f"-mtriple={triple}", f"-mcpu={arch}", "-mattr=+ptx78" if nvidia else "-filetype=obj"]
    image = _pipe(["llc-22", *flags], "\n".join(source).encode())
    link = [find_tool("iree-lld"), "-flavor", "gnu", "-shared", "/dev/stdin", "-o", "-"]
    return image if nvidia else _pipe(link, image)


def _pipe(command: list[str], data: bytes) -> bytes:
    return subprocess.run(command, input=data, stdout=subprocess.PIPE, check=True).stdout
