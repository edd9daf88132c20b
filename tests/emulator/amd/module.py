"""A code object: its kernels, and the registers that a wave of each starts with.

The layouts are those of LLVM's "User Guide for AMDGPU Backend".
"""

import re
import struct

import msgpack

from ..devices import Device
from ..errors import INVALID_VALUE, NO_BINARY_FOR_GPU, Refusal
from ..launch import Launch
from .disassembler import LONGEST, disassemble
from .syntax import decode
from .waves import Waves

_METADATA_NOTE = re.compile(rb"\x07\0\0\0(....)\x20\0\0\0AMDGPU\0\0", re.S)
_ALLOCATED, _NO_BITS, _DYNAMIC_SYMBOLS = 2, 8, 11
# The first SGPRs hold those of these that the kernel's descriptor enables, so many words each.
_USER_SGPRS = {
    "scratch_buffer": 4,
    "dispatch_packet": 2,
    "queue": 2,
    "arguments": 2,
    "dispatch_id": 2,
    "flat_scratch": 2,
    "scratch_size": 1,
}


def load_module(image: bytes, device: Device) -> dict[str, "Kernel"]:
    note = _METADATA_NOTE.search(image)
    if not note:
        raise Refusal(NO_BINARY_FOR_GPU, "the module is no AMD code object")
    metadata = msgpack.unpackb(image[note.end() :][: int.from_bytes(note[1], "little")])
    arch = re.search(r"gfx\w+", metadata["amdhsa.target"])[0]
    if arch != device.arch:
        raise Refusal(NO_BINARY_FOR_GPU, f"code for {arch} cannot run on {device.arch}")
    loaded, symbols = _load_elf(image)
    return {
        each[".name"]: Kernel(each, loaded, symbols[each[".symbol"]], device)
        for each in metadata["amdhsa.kernels"]
    }


def _load_elf(elf: bytes) -> tuple[bytes, dict[str, int]]:
    """The sections, each at its address, and the address of each symbol."""
    table, count = struct.unpack_from("<40xQ12xH", elf)
    sections = list(struct.iter_unpack("<4xIQQQQI20x", elf[table : table + 64 * count]))
    loaded, symbols = bytearray(), {}
    for kind, flags, address, start, size, link in sections:
        contents = elf[start : start + size]
        if flags & _ALLOCATED and kind != _NO_BITS:
            loaded = loaded.ljust(address + size, b"\0")
            loaded[address : address + size] = contents
        if kind == _DYNAMIC_SYMBOLS:
            names = elf[sections[link][3] :]
            for name, value in struct.iter_unpack("<I4xQ8x", contents):
                symbols[names[name : names.index(0, name)].decode()] = value
    return bytes(loaded), symbols


class Kernel:
    max_grid = (2**31 - 1, 65536, 65536)
    max_block = (1024, 1024, 1024)

    def __init__(self, metadata: dict, image: bytes, descriptor: int, device: Device) -> None:
        self.image, self.arch, self.generation = image, device.arch, int(device.arch[3:-2])
        self.name, self.lanes = metadata[".name"], metadata[".wavefront_size"]
        self.max_threads = metadata[".max_flat_workgroup_size"]
        self.required_block = metadata.get(".reqd_workgroup_size")
        self.arguments = metadata.get(".args", [])
        self.argument_sizes = [each[".size"] for each in self.arguments if not _is_hidden(each)]
        fields = struct.unpack_from("<III4xq28xIHH", image, descriptor)
        self.static_shared, self.scratch_size, self.arguments_size, to_entry = fields[:4]
        self.resources, self.enabled_sgprs, self.preload = fields[4:]
        self.entry = descriptor + to_entry
        self.max_dynamic_shared = device.shared - self.static_shared
        if self.max_dynamic_shared < 0:
            raise Refusal(INVALID_VALUE, f"{self.static_shared} B of shared memory")
        self._decoded = {}

    def fetch(self, place: int):
        if place not in self._decoded:
            text, size = self._disassemble(place)
            self._decoded[place] = decode(text), place + size
        return self._decoded[place]

    def text_at(self, place: int) -> str:
        return self._disassemble(place)[0]

    def _disassemble(self, place: int) -> tuple[str, int]:
        return disassemble(self.image[place : place + LONGEST], self.arch, self.lanes)

    def run(self, launch: Launch, count: bool) -> dict:
        """Returns facts for the log. There are no counters for AMD."""
        first_sgprs, image_address = self._user_sgprs(launch), launch.memory.add(self.image)
        batches = (Waves(self, launch, ids, first_sgprs, image_address) for ids in launch.batches())
        return {"steps": sum(waves.run() for waves in batches)}

    def _user_sgprs(self, launch: Launch) -> list[int]:
        arguments = self._argument_bytes(launch)
        threads = [count * size for count, size in zip(launch.grid, launch.block, strict=True)]
        packet = struct.pack("<4x3H2x3I40x", *launch.block, *threads)
        values = {
            "dispatch_packet": launch.memory.add(packet),
            "arguments": launch.memory.add(arguments),
        }
        sgprs = []
        for bit, (name, words) in enumerate(_USER_SGPRS.items()):
            if (self.enabled_sgprs >> bit) & 1:
                sgprs += [(values.get(name, 0) >> (32 * i)) & 0xFFFFFFFF for i in range(words)]
        first, preloaded = divmod(self.preload, 128)
        return [*sgprs, *struct.unpack_from(f"{preloaded}I", arguments, 4 * first)]

    def _argument_bytes(self, launch: Launch) -> bytes:
        hidden = {"hidden_grid_dims": 3, "hidden_dynamic_lds_size": launch.dynamic_shared}
        for axis, count, size in zip("xyz", launch.grid, launch.block, strict=True):
            hidden |= {f"hidden_block_count_{axis}": count, f"hidden_group_size_{axis}": size}
        data = bytearray(self.arguments_size + 64)  # Scalar loads are widened past the end.
        given = iter(launch.arguments)
        for each in self.arguments:
            value = hidden.get(each[".value_kind"], 0) if _is_hidden(each) else next(given)
            start, size = each[".offset"], each[".size"]
            data[start : start + size] = struct.pack("<q", value)[:size]
        return data


def _is_hidden(argument: dict) -> bool:
    return argument[".value_kind"].startswith("hidden")
