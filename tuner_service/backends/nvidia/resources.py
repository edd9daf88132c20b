"""What a compiled trial's kernels take of a GPU: the most that any one of them needs."""

import re
import shutil
import struct
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from tuner_service.records import Target

Usage = Iterator[tuple[str, int]]

_PTXAS_TIMEOUT_S = 10
_REGISTER_BYTES = 4


def resources(binaries: Sequence[Path], vmfb: bytes, target: Target) -> dict[str, int]:
    programs = (path for path in binaries if path.suffix == ".ptx")
    usage = [each for path in programs for each in _from_ptx(path, target.arch)]
    return dict(sorted([*usage, *_from_launches(vmfb)]))


def _from_ptx(path: Path, arch: str) -> Usage:
    """PTX has only virtual registers, so without `ptxas` nothing but its stack is known."""
    report = ""
    if ptxas := shutil.which("ptxas"):
        command = [ptxas, "-v", f"-arch={arch}", "-o", f"{path}.cubin", str(path)]
        with suppress(OSError, subprocess.TimeoutExpired):
            done = subprocess.run(command, capture_output=True, text=True, timeout=_PTXAS_TIMEOUT_S)
            report = done.stderr
    yield from (("registers", int(n)) for n in re.findall(r"Used (\d+) registers", report))
    spilled = re.findall(r"(\d+) bytes spill stores", report)
    stacks = re.findall(r"__local_depot\d+\[(\d+)\]", path.read_text())
    yield from (("spills", int(size) // _REGISTER_BYTES) for size in spilled or stacks)


def _from_launches(vmfb: bytes) -> Usage:
    """CUDA kernels get their shared memory at launch, from the executable's FlatBuffer."""

    def number(kind: str, at: int) -> int:
        return int(struct.unpack_from(f"<{kind}", vmfb, at)[0])

    def follow(at: int) -> int:
        return at + number("I", at)

    def field(table: int, position: int) -> int:
        layout, slot = table - number("i", table), 4 + 2 * position
        offset = number("H", layout + slot) if slot < number("H", layout) else 0
        return offset and table + offset

    # The identifier is there twice: in IREE's own header, and after the root's offset.
    for found in re.finditer(rb"CDA1.{60}(....)CDA1", vmfb, re.S):
        exports = follow(field(follow(found.start(1)), 0))
        for i in range(number("I", exports)):
            size = field(follow(exports + 4 + 4 * i), 3)
            yield "shared_memory", size and number("I", size)
