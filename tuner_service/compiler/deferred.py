"""Keeps a model's weights from the compiler, and its CPU kernels from the compile's first half.

A module without weights serves any others of the same shapes. And most of that half's passes
walk every op, though they change none in a kernel.
"""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from math import prod
from pathlib import Path

from tuner_service.errors import TunerError

from .text import commas

DEFERRING = (
    "--iree-vm-emit-polyglot-zip=false",  # Its checksums would be those of the stand-ins.
    "--iree-llvmcpu-debug-symbols=false",
    "--verify=false",
)
Gaps = list[tuple[int, int]]
"""Where each weight goes in a module that lacks them, and its number."""

_TAG = hashlib.sha256(b"the end of a pool of constants").digest()[:28]
_KERNEL = re.compile(r"^( *func\.func @\w+\((.*)\) .*no_pipeline.*\n)((?:.*\n)*?)( *return)$", re.M)
_BINDING = re.compile(r"^ *(%\w+) = stream\.binding\.subspan (%\w+)\[(%\w+)\].* -> (.*)\n", re.M)
_STUB = re.compile(r"%\S+ = util\.optimization_barrier \{tuner\.kernel = (\d+).*?\} (.*?) : .*")
_POOL = re.compile(r"#util\.composite<(\d+)xi8, \[\n((?:.*\n)*?) *\]>")
_CONSTANT = re.compile(
    r"^ *(?:#util\.byte_pattern<(\d+)>|.*) : \w+<((?:\d+x)*)[a-z]+(\d+)>,$", re.M
)


@dataclass
class Deferred:
    file: Path
    spans: dict[bytes, tuple[int, int]] = field(default_factory=dict)
    """By digest, each weight's start and size in the file."""
    kernels: dict[tuple[str, ...], int] = field(default_factory=dict)
    """The numbers of bodies, each with the names that it takes from its function."""

    @property
    def digest(self) -> str:
        """Of the kernels. No compile depends on the weights."""
        return hashlib.sha256("\0".join(chain(*self.kernels)).encode()).hexdigest()

    def weight(self, data: memoryview) -> str:
        """An attribute of a global, which stands for these bytes."""
        if (digest := hashlib.sha256(data).digest()) not in self.spans:
            with self.file.open("ab") as file:
                self.spans[digest] = file.tell(), file.write(data)
        return f"#util.byte_pattern<{list(self.spans).index(digest)}>"

    def stubbed(self, definitions: str) -> str:
        """Each kernel is left with its bindings."""

        def stub(found: re.Match[str]) -> str:
            head, arguments, body, end = found.groups()
            bindings = _BINDING.findall(body)
            if any(f"{start} = arith.constant 0 : index" not in body for *_, start, _ in bindings):
                return found[0]
            types = {name: kind for name, *_, kind in bindings}
            types |= dict.fromkeys(re.findall(r"(%\w+): index", arguments), "index")
            number = self.kernels.setdefault((_BINDING.sub("", body), *types), len(self.kernels))
            spans = "".join(
                f"{name} = stream.binding.subspan {binding}[%start] : !stream.binding -> {kind}\n"
                for name, binding, _, kind in bindings
            )
            used = f"{{tuner.kernel = {number}}} {commas(types)} : {commas(types.values())}"
            start = "%start = arith.constant 0 : index"
            return f"{head}{start}\n{spans}util.optimization_barrier {used}\n{end}"

        return _KERNEL.sub(stub, definitions)

    def restored(self, half: str) -> tuple[str, list[Gaps]]:
        """With its kernels, and a tag behind each pool of constants. Places are from that tag."""
        kernels, pools = list(self.kernels), list[Gaps]()

        def body(found: re.Match[str]) -> str:
            text, *names = kernels[int(found[1])]
            given = dict(zip(names, found[2].split(", "), strict=True))
            return re.sub(r"%\w+", lambda name: given.get(name[0]) or f"{name[0]}.own", text)

        def tagged(found: re.Match[str]) -> str:
            place, size, tag = 0, int(found[1]), _TAG + len(pools).to_bytes(4)
            pools.append([])
            for number, shape, bits in _CONSTANT.findall(found[2]):
                pools[-1] += [(place - size, int(number))] if number else []
                place += prod(map(int, shape.split("x")[:-1])) * -(-int(bits) // 8)
            if place != size:
                raise TunerError("the compiler has stored the constants in an unknown way")
            last = f'dense<"0x{tag.hex()}"> : vector<{len(tag)}xi8>'
            return f"#util.composite<{size + len(tag)}xi8, [{found[2]}{last}]>"

        text = _POOL.sub(tagged, half)
        if half.count("#util.byte_pattern<") != sum(map(len, pools)):
            raise TunerError("the compiler has put a weight outside its pools of constants")
        return _STUB.sub(body, text), pools

    def cut(self, module: bytes, pools: Sequence[Gaps]) -> tuple[bytes, Gaps]:
        """Without the stand-ins. A pool that nothing reads is not there."""
        sizes = [size for _, size in self.spans.values()]
        tags = re.finditer(re.escape(_TAG) + b"(.{4})", module, re.S)
        places = [(x.start() + at, n) for x in tags for at, n in pools[int.from_bytes(x[1])]]
        kept, gaps, done = bytearray(), Gaps(), 0
        for place, number in places:
            kept += module[done:place]
            gaps.append((len(kept), number))
            done = place + sizes[number]
        return bytes(kept) + module[done:], gaps

    def filled(self, module: bytes, gaps: Gaps) -> Iterator[bytes]:
        spans, done = list(self.spans.values()), 0
        with self.file.open("a+b") as file:
            for place, number in gaps:
                yield module[done:place]
                file.seek(spans[number][0])
                yield file.read(spans[number][1])
                done = place
        yield module[done:]
