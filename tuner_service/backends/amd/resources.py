"""What a trial's kernels take of an AMD GPU: the most that any one of them needs."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from tuner_service.records import Target


def resources(binaries: Sequence[Path], vmfb: bytes, target: Target) -> dict[str, int]:
    objects = (path.read_bytes() for path in binaries if path.suffix == ".hsaco")
    return dict(sorted(usage for elf in objects for usage in _from_notes(elf)))


def _from_notes(elf: bytes) -> Iterator[tuple[str, int]]:
    import msgpack

    for note in re.finditer(rb"\x07\0\0\0(....)\x20\0\0\0AMDGPU\0\0", elf, re.S):
        end = note.end() + int.from_bytes(note[1], "little")
        for kernel in msgpack.unpackb(elf[note.end() : end])["amdhsa.kernels"]:
            yield "registers", kernel[".vgpr_count"]
            yield "spills", kernel.get(".vgpr_spill_count", 0)
            yield "shared_memory", kernel[".group_segment_fixed_size"]
