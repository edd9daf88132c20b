# ruff: noqa
# fmt: off
"""Runs an HSACO from llvm-objdump's text. A VGPR is a (waves, lanes) array, an SGPR (waves, 1)."""
import operator as o
import os
import re
import struct
import subprocess
import tempfile
from functools import cache

import msgpack
import numpy as np
from memory import Fault, Private, Shared, elements, from_bf16, to_bf16

SEEN = set()
DONE, M32 = 1 << 30, 0xFFFFFFFF
VCC, TTMP, M0, NULL, EXEC, SCC, AGPR = 106, 108, 124, 125, 126, 253, 256
NAMED = {"vcc": (VCC, 2), "vcc_lo": (VCC, 1), "vcc_hi": (VCC + 1, 1), "m0": (M0, 1), "exec": (EXEC, 2),
         "exec_lo": (EXEC, 1), "exec_hi": (EXEC + 1, 1), "scc": (SCC, 1), "src_scc": (SCC, 1)}
IGNORED = re.compile(r"s_(wait|nop|delay_alu|clause|sendmsg|setprio|sleep|set_inst_prefetch|inst_prefetch|barrier_signal|code_end|prefetch|setreg)|(buffer|global)_(gl\d_)?(inv|wb)|v_nop")
_TYPE = re.compile(r"[biuf]\d+|bf16")


class Operand:
    def __init__(self, text):
        self.text = text
        self.neg = text.startswith("neg(") or bool(re.match(r"-[^\d]", text))
        self.abs, self.sext = "|" in text or "abs(" in text, "sext(" in text
        text = re.sub(r"neg\(|abs\(|sext\(|[|)]|^-(?!\d)", "", text)
        self.file, self.n, self.half, self.value = "c", 1, None, 0
        if m := re.fullmatch(r"(v|s|a|ttmp)\[?(\d+)(?::(\d+))?\]?(?:\.([lh]))?", text):
            self.file = "v" if m[1] in "va" else "s"
            self.i, self.n = int(m[2]) + {"a": AGPR, "ttmp": TTMP}.get(m[1], 0), int(m[3] or m[2]) - int(m[2]) + 1
            self.half = m[4] and int(m[4] == "h")
        elif text in NAMED:
            self.file, (self.i, self.n) = "s", NAMED[text]
        elif text not in ("off", "null"):
            self.value = float(text) if "." in text else int(text, 0)


class Instruction:
    def __init__(self, text):
        self.text, (self.full, _, rest) = text, text.partition(" ")
        self.name = re.sub(r"_(e32|e64|sdwa|dpp)|(?<=^v)_dual", "", self.full)
        found = re.findall(r"(?:^|\s)([a-z_0-9]+):(\[.*?\]|\S+)", rest)
        rest = re.sub(r"(?:^|\s)[a-z_0-9]+:(\[.*?\]|\S+)", "", rest)
        self.mods = {k: eval(v) if re.fullmatch(r"[-\[\],\d]+|0x\w+", v) else v for k, v in found}
        pieces = [piece.split() for piece in rest.split(",") if piece.strip()]
        self.mods |= dict.fromkeys(pieces[-1][1:] if pieces else (), True)
        self.args = [Operand(piece[0]) for piece in pieces]
        parts = self.name.split("_")
        self.types = [p for p in parts if _TYPE.fullmatch(p)]
        self.base = "_".join(p for p in parts[1:] if p not in self.types)
        assert not {"mul", "div", "idxen", "gds"} & set(self.mods), text


def load_module(elf):
    with tempfile.NamedTemporaryFile() as file:
        file.write(elf), file.flush()
        command = [os.environ.get("EMU_OBJDUMP", "llvm-objdump"), "-d", file.name]
        command += ["--mattr=+real-true16"] if elf[48] in (0x41, 0x44, 0x46, 0x47, 0x43, 0x4A, 0x48, 0x4E) else []
        text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    lines = {int(m[2], 16): m[1].strip() for m in re.finditer(r"^\t(.*?)// ([0-9A-F]{12}):", text, re.M)}
    note = re.search(rb"\x07\0\0\0(....)\x20\0\0\0AMDGPU\0\0", elf, re.S)
    meta = msgpack.unpackb(elf[note.end() :][: int.from_bytes(note[1], "little")])
    table, count = struct.unpack_from("Q", elf, 40)[0], struct.unpack_from("H", elf, 60)[0]
    sections = [struct.unpack_from("IIQQQQII", elf, table + 64 * i) for i in range(count)]
    image, symbols = bytearray(max(s[3] + s[5] for s in sections)), {}
    for _, kind, flags, address, at, size, link, _ in sections:
        if flags & 2 and kind != 8:
            image[address : address + size] = elf[at : at + size]
        for name, _, _, _, value, _ in struct.iter_unpack("IBBHQQ", elf[at : at + size]) if kind == 11 else ():
            symbols[elf[sections[link][4] + name :].split(b"\0")[0].decode()] = value
    arch = re.search(r"gfx\w+", meta["amdhsa.target"])[0]
    return {k[".name"]: Kernel(k, symbols[k[".symbol"]], image, lines, arch) for k in meta["amdhsa.kernels"]}


class Kernel:
    def __init__(self, meta, at, image, lines, arch):
        self.meta, self.image, self.arch, self.generation = meta, image, arch, int(arch[3:-2])
        self.args = [a for a in meta.get(".args", []) if not a[".value_kind"].startswith("hidden")]
        self.sizes = [a[".size"] for a in self.args]
        self.shared, self.private, self.kernarg, entry, self.rsrc2, self.enabled, self.preload = struct.unpack_from("<III4xq28xIHH", image, at)
        self.addresses, self.lines = list(lines), list(lines.values())
        self.index = {address: i for i, address in enumerate(lines)}
        self.entry, self.code = self.index[at + entry], [None] * len(lines)
        self.targets = {i: self.index.get(a + 4 + 4 * ((int(t.split()[1]) ^ 0x8000) - 0x8000))
                        for i, (a, t) in enumerate(lines.items()) if re.match("s_c?branch", t)}

    def launch(self, memory, grid, block, shared, args):
        if np.prod(block) > self.meta[".max_flat_workgroup_size"] or self.meta.get(".reqd_workgroup_size", list(block)) != list(block):
            raise Fault(f"block {block} is not what the kernel was compiled for")
        with np.errstate(all="ignore"):
            return Run(self, memory, grid, block, args).run()


def signed(x, n=32):
    return (x & (1 << n) - 1 ^ 1 << n - 1) - (1 << n - 1)


def lshr(a, n, width):
    return (np.asarray(a).astype("u8") >> (n & width - 1).astype("u8")).astype("i8")


def permute(a, b, c):
    both, value = a << 32 | b, 0
    for i in range(4):
        sel = c >> 8 * i & 255
        sign = -(both >> 16 * (sel & 3) + 15 & 1)
        value = value | (np.where(sel < 8, both >> 8 * (sel & 7), np.where(sel < 12, sign, np.where(sel == 12, 0, 255))) & 255) << 8 * i
    return value


def fma(a, b, c):
    return a.astype("f8") * b + c


def field(a, at, n, t):
    value = a >> at & (1 << n) - 1
    return np.where(n > 0, signed(value, np.maximum(n, 1)), 0) if t[0] == "i" else value


COMPARE = {"eq": o.eq, "lt": o.lt, "le": o.le, "gt": o.gt, "ge": o.ge, "ne": o.ne, "lg": lambda a, b: (a < b) | (a > b),
           "o": lambda a, b: (a == a) & (b == b), "u": lambda a, b: (a != a) | (b != b)}
# Integers are int64 here, and are cut on the way out. A parameter named w is the width, t the type.
ALU = {
    "mov": lambda a: a, "accvgpr_read": lambda a: a, "accvgpr_write": lambda a: a, "accvgpr_mov": lambda a: a,
    "add": o.add, "sub": o.sub, "subrev": lambda a, b: b - a, "mul": o.mul, "mul_lo": o.mul, "and": o.and_, "or": o.or_, "xor": o.xor,
    "not": o.invert, "min": np.fmin, "max": np.fmax, "minimum": np.minimum, "maximum": np.maximum, "abs": np.abs,
    "andn2": lambda a, b: a & ~b, "orn2": lambda a, b: a | ~b, "nor": lambda a, b: ~(a | b), "nand": lambda a, b: ~(a & b),
    "and_not1": lambda a, b: a & ~b, "or_not1": lambda a, b: a | ~b, "xnor": lambda a, b: ~(a ^ b),
    "mul_hi": lambda a, b: a * b >> 32, "mad": lambda a, b, c: a * b + c, "mad_legacy": lambda a, b, c: a * b + c, "fma": fma, "fmac": fma, "fmaak": fma, "fmamk": fma,
    "lshl": lambda a, b, w: a << (b & w - 1), "lshr": lambda a, b, w: lshr(a, b, w), "ashr": lambda a, b, w: a >> (b & w - 1),
    "lshlrev": lambda b, a, w: a << (b & w - 1), "lshrrev": lambda b, a, w: lshr(a, b, w), "ashrrev": lambda b, a, w: a >> (b & w - 1),
    "add3": lambda a, b, c: a + b + c, "or3": lambda a, b, c: a | b | c, "xor3": lambda a, b, c: a ^ b ^ c, "and_or": lambda a, b, c: a & b | c,
    "lshl_add": lambda a, b, c: (a << (b & 31)) + c, "add_lshl": lambda a, b, c: a + b << (c & 31), "lshl_or": lambda a, b, c: a << (b & 31) | c,
    "xad": lambda a, b, c: (a ^ b) + c, "bfi": lambda a, b, c: a & b | ~a & c, "bfm": lambda a, b: (1 << (a & 31)) - 1 << (b & 31),
    "bfe": lambda a, b, c, t: field(a, b & 31, c & 31, t), "perm": permute,
    "alignbit": lambda a, b, c: (a << 32 | b) >> (c & 31), "alignbyte": lambda a, b, c: (a << 32 | b) >> 8 * (c & 3),
    "min3": lambda a, b, c: np.fmin(np.fmin(a, b), c), "max3": lambda a, b, c: np.fmax(np.fmax(a, b), c),
    "minimum3": lambda a, b, c: np.minimum(np.minimum(a, b), c), "maximum3": lambda a, b, c: np.maximum(np.maximum(a, b), c),
    "minmax": lambda a, b, c: np.fmax(np.fmin(a, b), c), "maxmin": lambda a, b, c: np.fmin(np.fmax(a, b), c),
    "minimummaximum": lambda a, b, c: np.maximum(np.minimum(a, b), c), "maximumminimum": lambda a, b, c: np.minimum(np.maximum(a, b), c),
    "med3": lambda a, b, c: np.fmax(np.fmin(a, b), np.fmin(np.fmax(a, b), c)),
    "rcp": lambda a: 1 / a, "rcp_iflag": lambda a: 1 / a, "s_rcp": lambda a: 1 / a, "trunc": np.trunc, "rndne": np.rint, "floor": np.floor,
    "bfrev": lambda a: sum((a >> i & 1) << 31 - i for i in range(32)), "cvt": lambda a: a, "sext": lambda a: a,
    "pack_ll": lambda a, b: a & 0xFFFF | b << 16, "pack_lh": lambda a, b: a & 0xFFFF | b & ~0xFFFF,
    "pack_hh": lambda a, b: a >> 16 | b & ~0xFFFF, "pack_hl": lambda a, b: a >> 16 | b << 16,
    **{f"lshl{n}_add": lambda a, b, n=n: (a << n) + b for n in range(1, 5)},
    **{f"cvt_ubyte{n}": lambda a, n=n: a >> 8 * n & 255 for n in range(4)},
}
ALU["brev"] = ALU["bfrev"]
SELECT = {"DWORD": (0, 32), **{f"WORD_{i}": (16 * i, 16) for i in range(2)}, **{f"BYTE_{i}": (8 * i, 8) for i in range(4)}}
BYTES = {"byte": 1, "ubyte": 1, "sbyte": 1, "short": 2, "ushort": 2, "sshort": 2, "dword": 4}


@cache
def width(t):
    return int(re.sub(r"\D", "", t))


def apply(base, values, t):
    function = ALU[base.replace("_nc", "").replace("_num", "")]
    names = function.__code__.co_varnames if hasattr(function, "__code__") else ()
    return function(*values, *([width(t)] if "w" in names else [t] if "t" in names else []))


def encode(value, t):
    if t == "bf16":
        return to_bf16(value).astype("u4")
    if t[0] == "f":
        return value.astype(f"f{width(t) // 8}", copy=False).view(f"u{width(t) // 8}")
    if value.dtype.kind == "f":
        low = -(1 << width(t) - 1) if t[0] == "i" else 0
        value = np.clip(np.nan_to_num(value.astype("f8")), low, low + (1 << width(t)) - 1).astype("i8")
    return value.astype("u2" if width(t) == 16 else "u8" if width(t) == 64 else "u4")


@cache
def mfma_places(m, n, blocks):
    """The lane and register of D[block, i, j], by the formula in the CDNA3 ISA guide, 7.1.4."""
    b, i, j = np.indices((blocks, m, n))
    per = -(-256 // (n * m))
    rows = 64 // per // n
    return j + n * (i // 4 % rows + rows * (b % per)), i % 4 + 4 * (i // (4 * rows) + m // (4 * rows) * (b // per))


class Run:
    def __init__(self, k, memory, grid, block, args):
        self.k, self.memory, self.L, threads = k, memory, k.meta[".wavefront_size"], int(np.prod(block))
        per = -(-threads // self.L)
        self.W = per * int(np.prod(grid))
        self.shape, self.all = (self.W, self.L), np.arange(self.W * self.L)
        group, wave = np.divmod(np.arange(self.W)[:, None], per)
        self.lane = np.arange(self.L)[None]
        tid = wave * self.L + self.lane
        self.lds = Shared(-(-k.shared // 512) * 512, self.all // (per * self.L), self.all // self.L % per)
        self.scratch = Private(k.private, self.all)
        self.v, self.s = [np.full(self.shape, M32, "u4")] * 512, [np.full((self.W, 1), M32, "u4")] * 256
        self.on = self.lanes = self.pending = None
        kernarg = bytearray(k.kernarg + 64)
        for arg, value in zip(k.args, args):
            kernarg[arg[".offset"] : arg[".offset"] + arg[".size"]] = value.to_bytes(8, "little", signed=True)[: arg[".size"]]
        packet = struct.pack("<4x3H2x3I40x", *block, *(g * b for g, b in zip(grid, block)))
        pointers, user = {1: memory.add(packet), 3: memory.add(kernarg)}, []
        for bit, count in enumerate((4, 2, 2, 2, 2, 2, 1)):
            user += [pointers.get(bit, 0) >> 32 * i & M32 for i in range(count)] if k.enabled >> bit & 1 else []
        user += struct.unpack_from(f"{k.preload & 127}I", kernarg, 4 * (k.preload >> 7))
        ids = group % grid[0], group // grid[0] % grid[1], group // (grid[0] * grid[1])
        first = dict(enumerate(user)) | dict(enumerate([x for i, x in enumerate(ids) if k.rsrc2 >> 7 + i & 1], k.rsrc2 >> 1 & 31))
        if k.generation >= 12:
            first = dict(enumerate(user)) | {TTMP + 9: ids[0], TTMP + 7: ids[1] | ids[2] << 16, TTMP + 8: wave << 25}
        for i, value in first.items():
            self.s[i] = np.broadcast_to(value, (self.W, 1)).astype("u4")
        self.v[0] = (tid % block[0] | tid // block[0] % block[1] << 10 | tid // (block[0] * block[1]) << 20).astype("u4")
        self.vcc, self.exec = (Operand(name + ("" if self.L == 64 else "_lo")) for name in ("vcc", "exec"))
        self.put_mask(self.exec, tid < threads)

    def run(self):
        """The waves with the lowest pc go on, up to the next branch, branch target or barrier."""
        k, pc, waiting, steps = self.k, np.full(self.W, self.k.entry), np.zeros(self.W, bool), 0
        starts = set(k.targets.values())
        while True:
            at = int(np.where(waiting, DONE, pc).min())
            if at == DONE:
                if not waiting.any():
                    return steps
                waiting[:] = False
                self.lds.barrier()
                continue
            group = (pc == at) & ~waiting
            self.on = None if group.all() else group[:, None]
            self.refresh()
            while True:
                text, self.at = k.lines[at], at
                steps, at = steps + 1, at + 1
                if self.at in k.targets or text.startswith("s_endpgm") or text.split()[0] in ("s_barrier", "s_barrier_wait"):
                    pc[group] = DONE if "endpgm" in text else at
                    if "barrier" in text:
                        waiting |= group
                    elif self.at in k.targets:
                        pc[group & self.taken(text.split()[0])] = k.targets[self.at]
                    break
                try:
                    if (code := k.code[self.at]) is None:
                        code = k.code[self.at] = [] if IGNORED.match(text) else [decode(part) for part in text.split(" :: ")]
                    self.pending = [] if len(code) > 1 else None
                    for method, ins in code:
                        SEEN.add(ins.name)
                        method(self, ins, *ins.args)
                    pending, self.pending = self.pending or (), None
                    for write in pending:
                        self.write(*write)
                except Fault as error:
                    raise Fault(f"{error} in {text} at {k.addresses[self.at]:#x}") from None
                except Exception as error:
                    raise NotImplementedError(f"{text}: {error!r}") from error
                if at in starts:
                    pc[group] = at
                    break

    def taken(self, name):
        if name == "s_branch":
            return True
        some = self.s[SCC][:, 0] != 0 if "scc" in name else self.mask(self.vcc if "vcc" in name else self.exec).any(1)
        return some if name.endswith(("nz", "1")) else ~some

    def refresh(self):
        self.active = self.mask(self.exec) if self.on is None else self.mask(self.exec) & self.on
        self.lanes = None if self.active.all() else self.active

    def word(self, a, k=0, t="b32"):
        if a.file != "c":
            return (self.v if a.file == "v" else self.s)[a.i + k]
        value = a.value
        if isinstance(value, float):
            value = int(encode(np.array([value]), t if t in ("f16", "bf16") else "f64" if width(t) == 64 else "f16" if t == "b16" else "f32")[0])
        elif t == "i64" and value >= 1 << 31:
            value -= 1 << 32
        return np.full((self.W, 1), value >> 32 * k & M32, "u4")

    def get(self, a, t, at=0, n=32, k=0):
        w = width(t)
        if w == 64:
            value = self.word(a, 0, t).astype("i8") | self.word(a, 1, t).astype("i8") << 32
            value = value.view("f8") if t == "f64" else value
        else:
            value, at = self.word(a, k, t), 16 if a.half else at
            value = value >> at if at else value
            if n < 32:
                value = signed(value.astype("i8"), n).astype("u4") if a.sext else value & (1 << n) - 1
            if t[0] == "f" or t == "bf16":
                value = value.view("f4") if w == 32 else from_bf16(value) if t == "bf16" else value.astype("u2").view("f2")
            else:
                value = value.astype("i8")
                value = signed(value, w) if t[0] == "i" else value & (1 << w) - 1 if w < 32 else value
        if (a.abs or a.neg) and value.dtype.kind != "f":
            return value & ~(a.abs << w - 1) ^ a.neg << w - 1
        value = np.abs(value) if a.abs else value
        return -value if a.neg else value

    def write(self, d, k, value):
        if self.pending is not None:
            return self.pending.append((d, k, value))
        if d.file == "v":
            if self.lanes is not None:
                value = np.where(self.lanes, value, self.v[d.i + k])
            self.v[d.i + k] = value if value.shape == self.shape else np.broadcast_to(value, self.shape).copy()
        elif d.file == "s":
            self.s[d.i + k] = value if self.on is None else np.where(self.on, value, self.s[d.i + k])
            if d.i + k in (EXEC, EXEC + 1):
                self.refresh()

    def put(self, d, t, value, at=0, n=32):
        """With `n` below 32, the rest of the register is kept."""
        value = encode(value, t)
        if width(t) == 64:
            self.write(d, 1, (value >> 32).astype("u4"))
        value = value.astype("u4", copy=False)
        if n < 32:
            value = self.word(d) & (M32 ^ (1 << n) - 1 << at) | (value & (1 << n) - 1) << at
        self.write(d, 0, value)

    def mask(self, a):
        words = np.concatenate([self.word(a, k) for k in range(self.L // 32)], 1)
        return np.unpackbits(words.view("u1"), axis=1, bitorder="little").view(bool)

    def put_mask(self, d, value):
        words = np.packbits(np.broadcast_to(value, self.shape), axis=1, bitorder="little").copy().view("u4")
        for k in range(self.L // 32):
            self.write(d, k, words[:, k : k + 1].copy())

    def set_scc(self, value):
        self.write(_SCC, 0, value.astype("u4"))

    def salu(self, ins, d, *args):
        base, t = ins.base.replace("_co_ci", "c").replace("_co", ""), ins.types[0]
        scc = self.s[SCC].astype("i8")
        if base.startswith(("cmp", "bitcmp")):
            a, b = self.get(d, t), self.get(args[0], t)
            if base[:3] == "bit":
                return self.set_scc(a >> (b & width(t) - 1) & 1 == int(base[-1]))
            return self.set_scc(compare(base.split("_")[1], a, signed(b, 16) if "cmpk" in base and t[0] == "i" else b, t))
        if base.endswith("saveexec"):
            old = self.get(self.exec, t)
            new = apply(base[:-9], [self.get(args[0], t), old], t)
            self.put(d, t, old), self.put(self.exec, t, new)
            return self.set_scc(encode(new, t) != 0)
        if base == "getpc":
            return self.put(d, t, np.full((self.W, 1), self.memory.add(self.k.image) + self.k.addresses[self.at] + 4))
        values = [self.get(a, t if "pack" in base else ins.types[-1]) for a in args]
        if base in ("movk", "addk", "mulk"):
            base, values = base[:3], [self.get(d, t), signed(values[0], 16)][base == "movk" :]
        if base == "cselect":
            return self.put(d, t, np.where(scc, *values))
        if base in ("bitset0", "bitset1"):
            bit = 1 << (values[0] & width(t) - 1)
            return self.put(d, t, self.get(d, t) | bit if base[-1] == "1" else self.get(d, t) & ~bit)
        if base == "bfe":
            value = field(values[0], values[1] & width(t) - 1, values[1] >> 16 & 127, t)
        elif base in ("addc", "subb", "subc"):
            value = values[0] + values[1] + scc if base == "addc" else values[0] - values[1] - scc
        else:
            value = apply(base, values + [self.get(d, t)] * (base == "fmac"), t)
        self.put(d, t, value)
        if t[0] == "f" or base.startswith(("mov", "mul", "pack", "sext", "cvt", "brev", "bfm")) or "_nc" in base:
            return
        if base.startswith(("add", "sub")) or base.endswith("_add"):
            return self.set_scc(value != (signed(value) if t[0] == "i" else value & M32))
        self.set_scc(values[0] < values[1] if base == "min" else values[0] > values[1] if base == "max" else encode(value, t) != 0)

    def sources(self, ins, args, types):
        values, halves = [], ins.mods.get("op_sel", [0] * 4)
        for i, (a, t) in enumerate(zip(args, types)):
            values.append(self.get(a, t, *SELECT[ins.mods.get(f"src{i}_sel", "DWORD")]) if "sdwa" in ins.full else self.get(a, t, 16 * halves[i]))
        if "dpp" in ins.full:
            source, valid = dpp(ins.mods, self.lane[0])
            valid = valid & self.active[:, source]
            values[0] = np.where(valid, np.broadcast_to(values[0], self.shape)[:, source], 0).astype(values[0].dtype)
            enabled = (ins.mods["row_mask"] >> self.lane // 16 & ins.mods["bank_mask"] >> self.lane // 4 % 4 & 1).astype(bool)
            self.lanes = self.active & enabled & (valid | ("bound_ctrl" in ins.mods))
        return values

    def result(self, ins, d, t, value):
        if "clamp" in ins.mods:
            value = np.clip(np.nan_to_num(value), 0, 1) if t[0] == "f" else value.astype("f8")
        if "dst_sel" in ins.mods and ins.mods["dst_sel"] != "DWORD":
            at, n = SELECT[ins.mods["dst_sel"]]
            assert ins.mods["dst_unused"] != "UNUSED_SEXT"
            keep = ins.mods["dst_unused"] == "UNUSED_PRESERVE"
            self.put(d, t, value, at, n) if keep else self.write(d, 0, (encode(value, t).astype("u4") & (1 << n) - 1) << at)
        elif width(t) == 16 and (self.k.generation > 9 or "legacy" not in ins.base and len(ins.args) > 3 or "op_sel" in ins.mods):
            self.put(d, t, value, 16 * (d.half or ins.mods.get("op_sel", [0])[-1]), 16)
        else:
            self.put(d, t, value)
        if "dpp" in ins.full:
            self.refresh()

    def valu(self, ins, d, *args):
        base, t, source = ins.base, ins.types[0], ins.types[-1]
        if base == "cndmask":
            a, b = self.sources(ins, args[:2], [t, t])
            return self.result(ins, d, t, np.where(self.mask(args[2] if len(args) > 2 else self.vcc), b, a))
        if base in ("mad", "mad_co") and width(t) == 64:
            return self.put(d, t, self.get(args[1], source) * self.get(args[2], source) + self.get(args[3], t))
        if "_co" in base:
            a, b = self.sources(ins, args[1:3], [t, t])
            carry = self.mask(args[3]) if len(args) > 3 else 0
            value = a + b + carry if base[:3] == "add" else b - a - carry if "rev" in base else a - b - carry
            self.result(ins, d, t, value)
            return self.put_mask(args[0], (value >> 32 != 0) & self.active)
        types = [source] * 3
        if base == "mad":
            types[2] = t
        if width(t) == 64 and "sh" in base:
            types["rev" not in base] = "u32"
        if base.startswith("cvt_ubyte"):
            types[0] = "u32"
        values = self.sources(ins, args, types) + ([self.get(d, t)] if base == "fmac" else [])
        if base in ("pack", "cvt_pk"):
            a, b = (encode(x, source if base == "pack" else t).astype("u4") for x in values)
            return self.put(d, "b32", a | b << 16)
        if base == "bitop3":
            picks = [o.and_(*[x if row >> 2 - i & 1 else ~x for i, x in enumerate(values[:2])]) & (values[2] if row & 1 else ~values[2]) for row in range(8) if ins.mods["bitop3"] >> row & 1]
            return self.result(ins, d, t, sum(picks))
        if base.startswith("mbcnt"):
            below = np.clip(self.lane - (32 if base[-2:] == "hi" else 0), 0, 32)
            return self.put(d, t, np.bitwise_count(values[0] & (1 << below) - 1) + values[1])
        self.result(ins, d, t, apply(base, values, t))

    def vcmp(self, ins, *args):
        value = compare(ins.base.split("_")[1], *self.sources(ins, args[-2:], ins.types * 2), ins.types[0]) & self.active
        for d in [*args[:-2], *[self.exec] * ("cmpx" in ins.base)]:
            self.put_mask(d, value)

    def packed(self, ins, d, *args):
        t, base, halves = ins.types[0], ins.base[3:], []
        args += (d,) * (base == "fmac")
        for select, neg, usual in (("op_sel", "neg_lo", 0), ("op_sel_hi", "neg_hi", 1)):
            picks = zip(args, ins.mods.get(select, [usual] * 3), ins.mods.get(neg, [0] * 3))
            values = [(self.get(a, t, k=high) if width(t) == 32 else self.get(a, t, 16 * high)) * (-1 if minus else 1) for a, high, minus in picks]
            halves.append(values if base == "mov" else encode(apply(base, values, t), t).astype("u4"))
        assert "clamp" not in ins.mods
        if width(t) == 16:
            return self.write(d, 0, halves[0] | halves[1] << 16)
        for k, value in enumerate(halves[0] if base == "mov" else halves):
            self.write(d, k, value.astype("u4"))

    def mixed(self, ins, d, *args):
        picks = zip(args, ins.mods.get("op_sel", [0] * 3), ins.mods.get("op_sel_hi", [0] * 3))
        value = fma(*(self.get(a, "f16", 16 * high) if half else self.get(a, "f32") for a, high, half in picks)).astype("f4")
        assert "clamp" not in ins.mods
        self.put(d, ins.types[0], value, 16 * ("mixhi" in ins.name), width(ins.types[0]))

    def dot(self, ins, d, a, b, c=None):
        assert not ins.mods.keys() - {"neg_lo"}
        kinds = [("u8", "i8")[s] for s in ins.mods.get("neg_lo", [0, 0])] if "iu8" in ins.name else [ins.types[1]] * 2
        a, b = (elements(self.word(x)[..., None], kind) for x, kind in zip((a, b), kinds))
        total = (a * b).sum(2) + self.get(c or d, ins.types[0])
        self.put(d, ins.types[0], total if ins.types[0][0] == "f" else total.astype("i8"))

    def across(self, ins, d, a, *rest):
        name, waves = ins.name, np.arange(self.W)[:, None]
        value = np.broadcast_to(self.word(a), self.shape)
        if "readfirstlane" in name or "readlane" in name:
            return self.write(d, 0, value[waves, self.word(rest[0]) % self.L if rest else self.active.argmax(1)[:, None]])
        if "writelane" in name:
            self.v[d.i] = np.where((self.lane == self.word(rest[0]) % self.L) & (True if self.on is None else self.on), value, self.v[d.i])
        elif "bpermute" in name:
            self.write(d, 0, np.where(self.active, self.word(rest[0]), 0)[waves, (value + ins.mods.get("offset", 0)) // 4 % self.L])
        elif name.startswith("v_swap"):
            t, old = ins.types[0], self.get(d, ins.types[0])
            self.put(d, t, self.get(a, t), 16 * (d.half or 0), width(t)), self.put(a, t, old, 16 * (a.half or 0), width(t))
        elif "_swap" in name:
            span, old = int(name[10:12]), self.word(d)
            self.write(d, 0, np.where(self.lane & span, value[:, self.lane[0] ^ span], old))
            self.write(a, 0, np.where(self.lane & span, value, old[:, self.lane[0] ^ span]))
        else:
            assert name in ("v_permlane16_b32", "v_permlanex16_b32")
            picks = (self.get(rest[0], "u32") | self.get(rest[1], "u32") << 32) >> 4 * (self.lane % 16) & 15
            self.write(d, 0, value[waves, (self.lane & ~15 ^ 16 * ("x16" in name)) + picks])

    def relative(self, ins, d, a):
        """m0 is added to the number of the source (movrels) or of the destination (movreld)."""
        steps = np.unique(self.s[M0] if self.on is None else self.s[M0][self.on])
        assert len(steps) == 1 and ins.name in ("v_movrels_b32", "v_movreld_b32")
        k, source = int(steps[0]), "movrels" in ins.name
        self.write(d, 0 if source else k, self.word(a, k if source else 0))

    def words(self, a, n=None):
        return np.stack([np.broadcast_to(self.word(a, k * (a.file != "c")), self.shape) for k in range(n or a.n)], 2)

    def matrix(self, ins, d, a, b, c):
        out, m, n, depth, blocks, kind = re.fullmatch(r"v_(?:mfma|wmma)_(\w+?)_(\d+)x(\d+)x(\d+)_?(?:(\d+)b_)?([a-z]+\d+)(?:_1k)?", ins.name).groups()
        m, n, blocks, W = int(m), int(n), int(blocks or 1), self.W
        assert out in ("f32", "i32") and not ins.mods.keys() - {"neg_lo"} and ("neg_lo" not in ins.mods or kind == "iu8")
        if not (self.active.all(1) | (False if self.on is None else ~self.on[:, 0])).all():
            raise Fault("a matrix instruction with some lanes off")
        kinds = [("u8", "i8")[s] for s in ins.mods.get("neg_lo", [0, 0])] if kind == "iu8" else [kind] * 2
        a, b = (elements(self.words(x), t).reshape(W, -1, blocks, m, x.n * 32 // width(t)) for x, t in zip((a, b), kinds))
        if self.k.generation == 11:
            live = self.active[:, 0]
            if not all(np.array_equal(x[live, 0], x[live, 1], equal_nan=True) for x in (a, b)):
                raise Fault("the halves of a wave hold different WMMA operands")
            a, b = a[:, :1], b[:, :1]
        a, b = a.transpose(0, 2, 3, 1, 4).reshape(W, blocks, m, int(depth)), b.transpose(0, 2, 1, 4, 3).reshape(W, blocks, int(depth), n)
        _, i, j = np.indices((1, 16, 16))
        lane, item = mfma_places(m, n, blocks) if "mfma" in ins.name else (j + 16 * (i % 2), i // 2) if self.k.generation == 11 else (j + 16 * (i // 8), i % 8)
        total = elements(self.words(c, d.n), out)
        total[:, lane, item] += a @ b
        for k, value in enumerate(np.moveaxis(total.astype(out[0] + "4").view("u4"), 2, 0).copy()):
            self.write(d, k, value)

    def buffer(self, resource, offset, n):
        """Each dword, or smaller piece, that ends past num_records reads 0 and is not written."""
        base, step = self.get(resource, "u64") & (1 << 48) - 1, min(n, 4)
        return base + offset, offset[..., None] + np.arange(step, n + 1, step) <= self.word(resource, 2)[..., None]

    def smem(self, ins, d, base, offset=None):
        offset = (self.get(offset, "i32") if offset else 0) + ins.mods.get("offset", 0) + np.zeros((self.W, 1), "i8")
        n = width(ins.types[0]) // 8 if ins.types else 4 * d.n
        live = np.ones(self.W, bool) if self.on is None else self.on[:, 0]
        assert "buffer" not in ins.name
        rows = np.zeros((self.W, 4 * d.n), "u1")
        rows[live, :n] = self.memory.load((self.get(base, "u64") + offset)[live, 0] & ~(min(n, 4) - 1), n)
        rows = rows.view("u4") if n > 2 or ins.types[0][0] == "u" else signed(rows.view("u4").astype("i8"), 8 * n).astype("u4")
        for k in range(d.n):
            self.write(d, k, rows[:, k : k + 1].copy())

    def vmem(self, ins, *args):
        name, space, valid = ins.name, ins.name.split("_")[0], None
        store, offset = "store" in name or "write" in name, ins.mods.get("offset", 0)
        assert "atomic" not in name and "lds" not in name
        args = (Operand("off"),) * ("lds" in ins.mods) + args
        n = width(ins.types[0]) // 8 if ins.types else BYTES[name.split("_")[2].split("x")[0]] * int(name[-1] if "dwordx" in name else 1)
        if space == "buffer":
            data = args[:1]
            at, valid = self.buffer(args[2], np.broadcast_to((self.get(args[1], "u32") + offset & M32) + self.get(args[3], "u32"), self.shape), n)
        elif space == "ds":
            data, at = args[1:] if store else args[:1], self.get(args[not store], "u32") + offset
        else:
            data, pointer, base = [args[store]], args[not store], args[2]
            at = offset + (self.get(pointer, "i32") + self.get(base, "i32") if space == "scratch" else self.get(pointer, "u64") if base.file == "c"
                           else self.get(base, "u64") + self.get(pointer, "u32"))
        memory, places = {"ds": self.lds, "scratch": self.scratch}.get(space, self.memory), [at]
        if re.search("(read|write)2|2addr", name):
            places = [at + ins.mods.get(f"offset{i}", 0) * n * (64 if re.search("st(ride)?64", name) else 1) for i in range(2)]
        pieces, active = [(0, n, self.active)], self.active
        if valid is not None:
            whole = valid.all(2)
            pieces = [(0, n, active & whole)] + [(4 * k, 4, active & ~whole & valid[..., k]) for k in range(n // 4 - 1) if (valid[..., k] != whole).any()]
        high, loaded = "d16_hi" in name or data[0].half, []
        for i, at in enumerate(places):
            at = np.broadcast_to(at & M32 if space == "ds" else at, self.shape).ravel()
            rows = self.words(data[i]).view("u1").reshape(len(at), -1)[:, 2 * bool(high) :] if store else np.zeros((len(at), max(n, 4)), "u1")
            for start, size, lanes in pieces:
                who = np.flatnonzero(lanes)
                if store:
                    memory.store(at[who] + start, rows[who, start : start + size], who)
                else:
                    rows[who, start : start + size] = memory.load(at[who] + start, size, who)
            loaded.append(rows)
        if store:
            return
        rows = np.concatenate(loaded, 1)
        if "lds" in ins.mods:
            who = np.flatnonzero(active)
            return self.lds.store((self.s[M0].astype("i8") + offset + self.lane * max(n, 4)).ravel()[who], rows[who], who)
        if "_tr_" in name:
            assert name in ("ds_read_b64_tr_b16", "global_load_tr_b128")
            rows = rows.view("u2").reshape(-1, n // 2, 16 if space == "ds" else 8).swapaxes(1, 2).copy()
        rows = rows.reshape(self.W, self.L, -1).view("u4")
        if re.search("_(i8|i16|sbyte|sshort)", name):
            rows = signed(rows.astype("i8"), 8 * n).astype("u4")
        if "d16" in name:
            return self.put(data[0], "b32", rows[..., 0], 16 * bool(high), 16)
        for k in range(rows.shape[2]):
            self.write(data[0], k, rows[..., k].copy())


def compare(how, a, b, t):
    a, b = (a.astype("u8"), b.astype("u8")) if t == "u64" else (a, b)
    return COMPARE[how](a, b) if how in COMPARE else ~COMPARE[how[1:]](a, b)


def dpp(mods, lane):
    row, column = lane & ~15, lane & 15
    for name, n in mods.items():
        source = {"quad_perm": lambda: lane & ~3 | np.array(n)[lane & 3], "row_shl": lambda: lane + n, "row_shr": lambda: lane - n,
                  "row_ror": lambda: row + (column - n) % 16, "row_mirror": lambda: lane ^ 15, "row_half_mirror": lambda: lane ^ 7,
                  "row_xmask": lambda: lane ^ n, "row_share": lambda: row + n, "row_bcast": lambda: row - 1 if n == 15 else np.where(lane > 31, 31, -1)}.get(name)
        if source:
            source = source()
            return source % len(lane), source >= 0 if name == "row_bcast" else source & ~15 == row
    raise KeyError(mods)


_SCC = Operand("scc")
UNITS = {r"s_(buffer_)?load": Run.smem, "s_": Run.salu, r"v_(mfma|wmma)": Run.matrix, r"v_cmp": Run.vcmp, r"v_pk_": Run.packed, r"v_fma_mix": Run.mixed,
         r"v_dot": Run.dot, "v_movrel": Run.relative, r"v_(readfirst|read|write|perm)lane|v_swap|ds_bpermute": Run.across, "v_": Run.valu,
         r"(ds|buffer|global|scratch)_(load|store|read|write)": Run.vmem}


def decode(text):
    ins = Instruction(text)
    return next(method for pattern, method in UNITS.items() if re.match(pattern, ins.name)), ins
