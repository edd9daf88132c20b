"""The stand-in driver's child, which loads modules and runs launches. See driver/kernels.h."""

import fcntl
import io
import json
import os
import select
import struct
import sys
import threading
import traceback
import zlib
from contextlib import suppress
from importlib import import_module

from . import log
from .devices import Device
from .errors import EMULATOR_GAP, NOT_FOUND, Fault, Refusal
from .launch import Launch
from .memory import GlobalMemory

LOG = os.environ.get("EMULATOR_LOG")


def read_words(stream, count: int) -> tuple[int, ...]:
    return struct.unpack(f"{count}q", stream.read(8 * count))


def words(*values: int) -> bytes:
    return struct.pack(f"{len(values)}q", *values)


def place_in(items: list, item) -> int:
    if item not in items:
        items.append(item)
    return items.index(item)


class Server:
    def __init__(self, devices, inject, counters, workgroups) -> None:
        self.devices = [Device(*fields) for fields in devices]
        self.inject, self.counters, self.workgroups = inject, counters, workgroups
        self.module_ids = {}
        self.modules = {}
        self.kernels = []

    def load_module(self, ordinal: int, image: bytes) -> bytes:
        """An image that comes again keeps its id, and so its decoded code and its launches."""
        device = self.devices[ordinal]
        module = self.module_ids.setdefault((device, image), len(self.module_ids) + 1)
        if module not in self.modules:
            vendor = import_module(".ptx" if device.nvidia else ".amd", __package__)
            self.modules[module] = vendor.load_module(image, device)
        if LOG:
            log.append(LOG, module=zlib.crc32(image), device=ordinal, pid=os.getppid())
        return words(module)

    def find_kernel(self, module: int, name: bytes) -> bytes:
        kernel = self.modules[module].get(name.decode())
        if kernel is None:
            raise Refusal(NOT_FOUND, f"the module has no kernel {name.decode()}")
        limits = kernel.max_threads, kernel.static_shared, kernel.max_dynamic_shared
        sizes = kernel.argument_sizes
        if max(sizes, default=0) > 8:
            raise NotImplementedError("an argument of more than 8 bytes")
        return words(place_in(self.kernels, kernel), *limits, len(sizes), *sizes)

    def launch(self, index: int, request: bytes) -> bytes:
        kernel, stream = self.kernels[index], io.BytesIO(request)
        ordinal, *sizes, shared, max_shared = read_words(stream, 9)
        memory, arguments = GlobalMemory(), []
        for _ in kernel.argument_sizes:
            block, value, size = read_words(stream, 3)
            if size:
                memory.add(stream.read(size))
            arguments.append(value if block < 0 else memory.address(block) + value)
        block_count = len(memory.blocks)
        launch = Launch(sizes[:3], sizes[3:], shared, arguments, memory, self.workgroups)
        launch.check(kernel, max_shared)
        facts = {"kernel": kernel.name, "device": ordinal, "pid": os.getppid()}
        facts |= {
            "grid": launch.grid,
            "block": launch.block,
            "shared": kernel.static_shared + shared,
        }
        match self.injection_for(kernel):
            case "fault":
                raise Fault(f"injected into {kernel.name}")
            case "hang":
                threading.Event().wait()
            case None:
                facts |= kernel.run(launch, self.counters)
        if LOG:
            log.append(LOG, **facts)
        return b"".join(map(memory.contents, range(block_count)))

    def injection_for(self, kernel) -> str | None:
        """Processes number the distinct kernels through a file beside the log."""
        if not self.inject:
            return None
        identity = f"{kernel.name}:{zlib.crc32(kernel.image)}"
        with open(f"{LOG}.kernels", "a+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(0)
            seen = file.read().split()
            if identity not in seen:
                print(identity, file=file)
        return self.inject.get(str(place_in(seen, identity) + 1))

    def answer(self, kind: int, subject: int, request: bytes) -> tuple[int, bytes]:
        try:
            return 0, (self.load_module, self.find_kernel, self.launch)[kind](subject, request)
        except Fault as fault:
            report("fault", fault)
            return fault.status, b""
        except Exception as error:
            report("gap", error)
            return EMULATOR_GAP, b""


def report(kind: str, error: Exception) -> None:
    text = " ".join([str(error), *getattr(error, "__notes__", [])])
    if not isinstance(error, Fault | NotImplementedError):
        text = "".join(traceback.format_exception(error, limit=-3))
    if LOG:
        log.append(LOG, **{kind: text})
    else:
        print(f"EMULATOR {kind.upper()}: {text}", file=sys.stderr)


def exit_with_parent() -> None:
    """Even in the middle of a kernel that never ends."""
    hang_up = select.poll()
    hang_up.register(0, select.POLLRDHUP)
    hang_up.poll()
    os._exit(0)


def main() -> None:
    server = Server(**json.loads(sys.argv[1]))
    threading.Thread(target=exit_with_parent, daemon=True).start()
    with open(0, "rb", closefd=False) as requests, open(0, "wb", closefd=False) as replies:
        while requests.peek(1):
            kind, subject, size = read_words(requests, 3)
            request = requests.read(size)
            if len(request) < size:
                break  # The parent was ended in mid-sentence.
            status, reply = server.answer(kind, subject, request)
            replies.write(words(status, len(reply)) + reply)
            replies.flush()


if __name__ == "__main__":
    with suppress(ConnectionError):  # The parent was killed.
        main()
