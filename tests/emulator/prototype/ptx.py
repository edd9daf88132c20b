# ruff: noqa
# fmt: off
"""Runs PTX text with every thread of the grid as one NumPy vector."""
import operator as o
import re

import numpy as np
from memory import Fault, Private, Shared, elements, from_bf16, to_bf16

SEEN = set()
DONE, SHARED_TAG, LOCAL_TAG = 1 << 30, 1 << 50, 1 << 51
_TYPE = re.compile(r"pred|[bsuf]\d+|b?f16(x2)?|tf32")
_ROUND = {"rzi": np.trunc, "rni": np.rint, "rmi": np.floor, "rpi": np.ceil}
COMPARE = {"eq": o.eq, "ne": lambda a, b: (a < b) | (a > b), "lt": o.lt, "le": o.le, "gt": o.gt, "ge": o.ge,
           "lo": o.lt, "ls": o.le, "hi": o.gt, "hs": o.ge, "num": lambda a, b: (a == a) & (b == b),
           "nan": lambda a, b: (a != a) | (b != b)}
PLAIN = {"add": o.add, "sub": o.sub, "mul": o.mul, "and": o.and_, "or": o.or_, "xor": o.xor, "not": o.invert,
         "copysign": lambda a, b: np.copysign(b, a), "neg": o.neg, "abs": np.abs, "min": np.fmin, "max": np.fmax, "rcp": lambda a: 1 / a, "rem": np.fmod,
         "fma": lambda a, b, c: a.astype("f8") * b + c, "mad": lambda a, b, c: a * b + c,
         "div": lambda a, b: a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b}


def bits(t):
    return 32 if t.endswith("x2") else int(re.sub(r"\D", "", t))


def load_module(image):
    text = re.sub(r"//.*", "", image.decode())
    found = re.finditer(r"\.entry\s+([\w$]+)\s*\((.*?)\)(.*?)\{(.*?)\n\}", text, re.S)
    return {m[1]: Kernel(text, *m.groups()[1:]) for m in found}


class Kernel:
    def __init__(self, text, params, attributes, body):
        self.params = re.findall(r"\.param\s+\.[bsuf](\d+)[^,]*?([\w$]+)\s*(?:,|$)", params)
        self.sizes = [int(width) // 8 for width, _ in self.params]
        self.symbols, self.shared, self.local = {}, 0, 0
        limit = re.search(r"\.(?:max|req)ntid ([\d, ]+)", attributes)
        self.most = np.prod([int(n) for n in limit[1].split(",")]) if limit else 1024
        found = re.findall(r"\.(shared|local)\s+\.align (\d+) \.b8\s+([\w$]+)\[(\d*)\]", text)
        for space, align, name, size in sorted(found, key=lambda f: not f[3]):
            self.symbols[name] = at = -(-getattr(self, space) // int(align)) * int(align)
            setattr(self, space, at + int(size or 0))
        self.code, self.labels = [], {}
        for line in re.sub(r"\{\s*\.reg[^;]*;|\.loc\s.*", "", body).split(";"):
            line = line.strip("} \t\n") if not line.rstrip().endswith("}") or "{" not in line else line.lstrip("} \t\n")
            while label := re.match(r"\s*([\w$]+):(?!:)\s*", line):
                self.labels[label[1]], line = len(self.code), line[label.end() :]
            if line and line[0] != ".":
                negate, guard, name, rest = re.match(r"(?:@(!?)(\S+)\s+)?(\S+)\s*(.*)", line, re.S).groups()
                args = [re.findall(r"[^\s,{}]+", a) if a[0] == "{" else a for a in re.findall(r"\{.*?\}|\[.*?\]|[^\s,]+", rest, re.S)]
                op, *mods = re.sub(r"::\w+", "", name).split(".")
                self.code.append((op, mods, [m for m in mods if _TYPE.fullmatch(m)], args, guard, negate, name))

    def launch(self, memory, grid, block, shared, args):
        if np.prod(block) > self.most:
            raise Fault(f"block {block} exceeds .maxntid")
        with np.errstate(all="ignore"):
            return Run(self, memory, grid, block, shared, args).run()


class Run:
    def __init__(self, kernel, memory, grid, block, shared, args):
        self.k, threads = kernel, int(np.prod(block))
        per = -(-threads // 32) * 32
        self.n = per * int(np.prod(grid))
        self.all = np.arange(self.n)
        group, tid = np.divmod(self.all, per)
        self.r = {"%laneid": (tid % 32).astype("u4")}
        for name, index, dims in (("tid", tid, block), ("ctaid", group, grid)):
            for axis, size in zip("xyz", dims):
                self.r[f"%{name}.{axis}"], index = (index % size).astype("u4"), index // size
                self.r[f"%n{name}.{axis}"] = np.full(self.n, size, "u4")
        self.args = {name: value for (_, name), value in zip(kernel.params, args)}
        self.spaces = {"global": memory, "shared": Shared(kernel.shared + shared, group, tid // 32), "local": Private(kernel.local, self.all)}
        self.pc = np.where(tid < threads, 0, DONE)

    def run(self):
        """The threads with the lowest pc go on, up to the next label, branch or barrier."""
        code, starts, pc, steps = self.k.code, set(self.k.labels.values()), self.pc, 0
        waiting, stalled = np.zeros(self.n, bool), np.zeros(self.n, bool)
        while True:
            at = int(np.where(waiting | stalled, DONE, pc).min())
            if at == DONE:
                if stalled.any():
                    raise Fault("a warp-wide instruction in divergent code")
                if not waiting.any():
                    return steps
                waiting[:] = False
                self.spaces["shared"].barrier()
                continue
            group = (pc == at) & ~waiting
            whole, stalled = group.all(), stalled & ~group
            while True:
                op, mods, types, args, guard, negate, name = code[at]
                if op in ("mma", "ldmatrix", "shfl") and not whole:
                    if (part := group & ~np.repeat(group.reshape(-1, 32).all(1), 32)).any():
                        pc[group], stalled = at, stalled | part
                        break
                SEEN.add(name)
                steps, at = steps + 1, at + 1
                self.mask = None if whole else group
                if guard:
                    self.mask = group & (~self.r[guard] if negate else self.r[guard])
                if op in ("bra", "ret", "exit", "bar", "barrier"):
                    pc[group], taken = at, group if self.mask is None else self.mask
                    if op in ("bar", "barrier"):
                        waiting |= taken
                    else:
                        pc[taken] = self.k.labels[args[0]] if op == "bra" else DONE
                    break
                try:
                    getattr(self, "i_" + op, self.arithmetic)(op, mods, types, *args)
                except Fault as error:
                    raise Fault(f"{error} in {name} {args}") from None
                except Exception as error:
                    raise NotImplementedError(f"{name} {args}: {error!r}") from error
                if at in starts:
                    pc[group] = at
                    break

    def raw(self, a, width):
        dtype = f"u{width // 8}"
        if (value := self.r.get(a)) is not None:
            return value.astype(dtype, copy=False)
        if a[0] == "%":
            return np.full(self.n, (1 << width) - 1, dtype)
        number = self.k.symbols[a] if a in self.k.symbols else int(a[2:], 16) if a[:2] in ("0f", "0d", "0F") else int(a.rstrip("U"), 0)
        self.r[a] = np.full(self.n, number % (1 << 64), "u8") if width == 64 else None
        return np.full(self.n, number % (1 << width), dtype)

    def get(self, a, t):
        if t == "pred":
            return ~self.get(a[1:], t) if a[0] == "!" else self.r[a] if a[0] == "%" and a in self.r else np.full(self.n, a != "0")
        value = self.raw(a, bits(t))
        if t.startswith("bf16"):
            value = from_bf16(value.view("u2"))
        elif t[0] in "sf":
            value = value.view("f2" if t == "f16x2" else f"{t[0].replace('s', 'i')}{bits(t) // 8}")
        return value

    def put(self, a, t, value):
        if t.startswith("bf16"):
            value = to_bf16(value).view(f"u{bits(t) // 8}")
        elif t[0] == "f":
            value = value.astype("f2" if t == "f16x2" else f"f{bits(t) // 8}", copy=False).view(f"u{bits(t) // 8}")
        elif t != "pred":
            value = value.astype(f"{'i' if t[0] == 's' else 'u'}{bits(t) // 8}", copy=False)
            value = value.astype("u8" if a[:3] == "%rd" else "u2" if a[:3] == "%rs" else "u4", copy=False)
        if self.mask is not None:
            old = self.r.get(a)
            value = np.where(self.mask, value, ~np.zeros(1, value.dtype) if old is None else old)
        self.r[a] = value

    def arithmetic(self, op, mods, types, d, *sources):
        t = types[0]
        assert not {"sat", "cc", "relu", "rz", "rm", "rp"} & set(mods)
        if "wide" in mods or "hi" in mods:
            wide = t[0] + str(2 * bits(t))
            a, b = (self.get(s, t).astype(object if bits(t) == 64 else "i8" if t[0] == "s" else "u8") for s in sources[:2])
            value, t = (a * b, wide) if "wide" in mods else (a * b >> bits(t), t)
            return self.put(d, t, value + self.get(sources[2], t) if op == "mad" else value)
        function = {"min": np.minimum, "max": np.maximum}[op] if "NaN" in mods else PLAIN[op]
        self.put(d, t, function(*(self.get(s, t) for s in sources)))

    def i_shl(self, op, mods, types, d, a, b):
        a, width = self.get(a, types[0]), bits(types[0])
        b = self.raw(b, 32)
        count = np.minimum(b, width - 1).astype(a.dtype)
        value = a << count if op == "shl" else a >> count
        self.put(d, types[0], value if a.dtype.kind == "i" else np.where(b < width, value, 0))

    i_shr = i_shl

    def i_shf(self, op, mods, types, d, a, b, c):
        both, c = self.raw(b, 32).astype("u8") << 32 | self.raw(a, 32), self.raw(c, 32)
        c = c & 31 if "wrap" in mods else np.minimum(c, 32)
        self.put(d, "b32", both << c >> 32 if "l" in mods else both >> c)

    def i_bfe(self, op, mods, types, d, a, at, n):
        a = self.get(a, types[0]).astype("i8") >> (self.raw(at, 32) & 255)
        spare = 64 - (self.raw(n, 32) & 255).astype("i8")
        self.put(d, types[0], a << spare >> spare if types[0][0] == "s" else a & (1 << 64 - spare) - 1)

    def i_bfi(self, op, mods, types, d, a, b, at, n):
        a, b, at, n = (self.raw(x, 32).astype("i8") for x in (a, b, at, n))
        field = (1 << n) - 1 << at
        self.put(d, "b32", b & ~field | a << at & field)

    def i_prmt(self, op, mods, types, d, a, b, c):
        assert mods == ["b32"]
        both, c, value = self.raw(b, 32).astype("u8") << 32 | self.raw(a, 32), self.raw(c, 32), 0
        for i in range(4):
            byte = both >> 8 * (c >> 4 * i & 7) & 255
            value = value | np.where(c >> 4 * i & 8, (byte >> 7) * 255, byte) << 8 * i
        self.put(d, "b32", value)

    def i_dp4a(self, op, mods, types, d, a, b, c):
        a, b = (self.raw(x, 32).view("i1" if t == "s32" else "u1").astype("i8") for x, t in zip((a, b), types))
        self.put(d, "b32", (a * b).reshape(-1, 4).sum(1) + self.raw(c, 32))

    def i_mov(self, op, mods, types, d, a):
        t = types[0] if types[0] == "pred" else f"b{bits(types[0])}"
        if isinstance(a, list):
            parts = np.stack([self.raw(x, bits(t) // len(a)) for x in a], 1)
            self.put(d, t, parts.view(f"u{bits(t) // 8}")[:, 0].copy())
        elif isinstance(d, list):
            width = bits(t) // len(d)
            for name, part in zip(d, self.get(a, t).view(f"u{width // 8}").reshape(self.n, -1).T):
                self.put(name, f"b{width}", part.copy())
                self.r.pop("_", None)
        else:
            self.put(d, t, self.get(a, t))

    def i_cvta(self, op, mods, types, d, a):
        tag, a = np.uint64({"shared": SHARED_TAG, "local": LOCAL_TAG}.get(mods[-2], 0)), self.raw(a, 64)
        self.put(d, "b64", a - tag if "to" in mods else a + tag)

    def i_cvt(self, op, mods, types, d, *sources):
        assert not {"sat", "relu", "rz", "rm", "rp", "rna"} & set(mods)
        value = np.stack([self.get(s, types[1]) for s in reversed(sources)], 1).ravel()
        if mods[0] in _ROUND:
            value = _ROUND[mods[0]](value)
            if types[0][0] in "su":
                limits = np.iinfo(f"{types[0][0].replace('s', 'i')}{bits(types[0]) // 8}")
                value = np.clip(np.nan_to_num(value.astype("f8")), limits.min, limits.max)
        self.put(d, types[0], value)

    def i_setp(self, op, mods, types, d, a, b, c=None):
        a, b = self.get(a, types[0]), self.get(b, types[0])
        value = COMPARE[mods[0]](a, b) if mods[0] in COMPARE else COMPARE[mods[0][:2]](a, b) | COMPARE["nan"](a, b)
        value = PLAIN[mods[1]](value, self.get(c, "pred")) if c else value
        for i, name in enumerate(names := d.split("|")):
            self.put(name, "pred", value[i :: len(names)])

    def i_selp(self, op, mods, types, d, a, b, p):
        t = f"b{bits(types[0])}"
        self.put(d, t, np.where(self.get(p, "pred"), self.get(a, t), self.get(b, t)))

    def place(self, mods, address, n):
        base, _, offset = address[1:-1].replace(" ", "").partition("+")
        who = self.all if self.mask is None else self.all[self.mask]
        at = self.raw(base, 64).view("i8")[who] + int(offset or 0)
        space = next((m.split(":")[0] for m in mods if m.split(":")[0] in self.spaces), None)
        if not space:
            space = "global" if not len(at) or at[0] < SHARED_TAG else "shared" if at[0] < LOCAL_TAG else "local"
            at = at & SHARED_TAG - 1
        elif base[:2] == "%r" and base[:3] != "%rd":
            at = at & 0xFFFFFFFF
        if (at & n - 1).any():
            raise Fault(f"misaligned address for {n} B")
        return self.spaces[space], at, who

    def i_ld(self, op, mods, types, d, address):
        t, d = types[0].replace("f", "b"), d if isinstance(d, list) else [d]
        if "param" in mods:
            return self.put(d[0], t, np.full(self.n, self.args[address[1:-1]], "u8"))
        n = bits(t) // 8 * len(d)
        space, at, who = self.place(mods, address, n)
        rows = space.load(at, n, who).view(f"u{bits(t) // 8}")
        for i, name in enumerate(d):
            value = np.zeros(self.n, rows.dtype)
            value[who] = rows[:, i]
            self.put(name, t, value)

    def i_st(self, op, mods, types, address, a):
        rows = np.stack([self.raw(x, bits(types[0])) for x in (a if isinstance(a, list) else [a])], 1).view("u1")
        space, at, who = self.place(mods, address, rows.shape[1])
        space.store(at, rows[who], who)

    def i_cp(self, op, mods, types, to=None, source=None, size=None, filled=None):
        """cp.async, done at once. Bytes past `filled` are zeros, and are not read."""
        if source is None:
            return
        n, saved = int(size, 0), self.mask
        shared, at, who = self.place(["shared"], to, n)
        filled = self.raw(filled or size, 32)
        rows = np.zeros((self.n, n), "u1")
        for count in set(filled[who].tolist()) - {0}:
            self.mask = (filled == count) & (True if saved is None else saved)
            space, start, readers = self.place(["global"], source, n)
            rows[readers, :count] = space.load(start, count, readers)
        self.mask = saved
        shared.store(at, rows[who], who)

    def i_shfl(self, op, mods, types, d, a, b, c, members):
        lane, b, c = self.all % 32, self.raw(b, 32).astype("i8") & 31, self.raw(c, 32).astype("i8")
        segment = c >> 8 & 31
        top = lane & segment | c & 31 & ~segment
        source = {"bfly": lane ^ b, "up": lane - b, "down": lane + b, "idx": lane & segment | b & ~segment}[mods[1]]
        valid = source >= top if mods[1] == "up" else source <= top
        d, _, p = d.partition("|")
        self.put(d, "b32", self.raw(a, 32)[self.all - lane + np.where(valid, source, lane)])
        if p:
            self.put(p, "pred", valid)

    def i_ldmatrix(self, op, mods, types, d, address):
        saved, lanes = self.mask, self.all % 32 < 8 * len(d)
        self.mask = lanes if saved is None else saved & lanes
        space, at, who = self.place(mods, address, 16)
        self.mask, rows = saved, np.zeros((self.n, 8), "u2")
        rows[who] = space.load(at, 16, who).view("u2")
        for i, name in enumerate(d):
            matrix = rows.reshape(-1, 4, 8, 8)[:, i]
            self.put(name, "b32", np.ascontiguousarray(matrix.swapaxes(1, 2) if "trans" in mods else matrix).view("u4").ravel())

    def i_mma(self, op, mods, types, d, a, b, c):
        """m16n8kK. Lane 4g + t holds rows g and g + 8 of A and C, and column g of B."""
        assert mods[2].startswith("m16n8k") and mods[3:5] == ["row", "col"]
        a, b, c = (elements(np.stack([self.raw(x, 32) for x in regs], 1), t) for regs, t in zip((a, b, c), types[1:]))
        w, e = self.n // 32, 32 // bits(types[1])
        a = a.reshape(w, 8, 4, -1, 2, e).transpose(0, 4, 1, 3, 2, 5).reshape(w, 16, -1)
        b = b.reshape(w, 8, 4, -1, e).transpose(0, 3, 2, 4, 1).reshape(w, -1, 8)
        total = (a @ b).reshape(w, 2, 8, 4, 2).transpose(0, 2, 3, 1, 4).reshape(self.n, 4) + c
        for name, part in zip(d, total.astype({"f32": "f4", "f16": "f2", "s32": "i4"}[types[0]]).view("u4").T):
            self.put(name, "b32", part.copy())
