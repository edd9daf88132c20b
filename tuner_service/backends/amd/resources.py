"""What a trial's kernels take of an AMD GPU: the most that any one of them needs."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tuner_service.records import Target


def resources(binaries: Sequence[Path], vmfb: bytes, target: Target) -> dict[str, int]:
    objects = (path for path in binaries if path.suffix == ".hsaco")
    return dict(sorted(usage for path in objects for usage in _from_notes(path)))


def _from_notes(path: Path) -> Iterator[tuple[str, int]]:
    import msgpack
    from elftools.elf.elffile import ELFFile
    from elftools.elf.sections import NoteSection

    with path.open("rb") as file:
        sections = ELFFile(file).iter_sections()
        notes = [n for each in sections if isinstance(each, NoteSection) for n in each.iter_notes()]
    for note in notes:
        for kernel in msgpack.unpackb(note["n_descdata"])["amdhsa.kernels"]:
            yield "registers", kernel[".vgpr_count"]
            yield "spills", kernel.get(".vgpr_spill_count", 0)
            yield "shared_memory", kernel[".group_segment_fixed_size"]
