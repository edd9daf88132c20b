# ruff: noqa
# fmt: off
"""The stand-in driver's child: loads code objects and runs launches. Words are int64."""
import hashlib
import json
import os
import struct
import sys
import time
import traceback

import amd
import ptx
from memory import WINDOW, Global

stream_in, stream_out = os.fdopen(0, "rb"), os.fdopen(os.dup(0), "wb")
modules, kernels, done = [], [], {}


def words(n):
    data = stream_in.read(8 * n)
    return struct.unpack(f"{n}q", data) if len(data) == 8 * n else sys.exit()


def reply(*values):
    stream_out.write(struct.pack(f"{len(values)}q", *values))


def log(**fields):
    if path := os.environ.get("EMU_LOG"):
        with open(path, "a") as file:
            print(json.dumps(fields), file=file)


def launch():
    index, *dims, shared = words(8)
    kernel, blobs, args, order = kernels[index], {}, [], []
    for _ in kernel.sizes:
        value, base, size = words(3)
        if size:
            blobs[base] = stream_in.read(size)
            order.append(base)
            value += ((list(blobs).index(base) + 1) << WINDOW) - base
        args.append(value)
    # The product repeats each dispatch 100 times a call, so equal launches are answered from memory.
    key = (index, *dims, *args, hashlib.sha1(b"".join(blobs.values())).digest())
    if key not in done:
        memory, started = Global(list(blobs.values())), time.process_time()
        try:
            steps = kernel.launch(memory, dims[:3], dims[3:], shared, args)
        except Exception as error:
            log(error=f"{type(error).__name__}: {error}"[:400])
            if not os.environ.get("EMU_LOG"):
                traceback.print_exc()
            return reply(1)
        done[key] = [memory.blob(i) for i in range(len(blobs))]
        log(seconds=time.process_time() - started, steps=steps, dims=dims, seen=sorted(ptx.SEEN | amd.SEEN))
        ptx.SEEN.clear(), amd.SEEN.clear()
    reply(0)
    for base in order:
        stream_out.write(done[key][list(blobs).index(base)])


while True:
    request, a, b = words(3)
    if request == 0:
        image = stream_in.read(a)
        modules.append((amd if image[:4] == b"\x7fELF" else ptx).load_module(image))
        reply(len(modules))
    elif request == 1:
        kernels.append(kernel := modules[b - 1][stream_in.read(a).decode()])
        reply(len(kernels) - 1, kernel.shared, len(kernel.sizes), *kernel.sizes)
    else:
        launch()
    stream_out.flush()
