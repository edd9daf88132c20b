"""Emulated GPUs behind IREE's real `cuda` and `hip` drivers. See docs/emulator.md."""

import hashlib
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from filelock import FileLock

ARCHS = ("sm_80", "sm_90", "gfx942", "gfx950", "gfx1100", "gfx1201")
_SOURCE = Path(__file__).with_name("prototype")


def environment(arch, count=1, log=None):
    digest = hashlib.sha1((_SOURCE / "driver.c").read_bytes()).hexdigest()[:12]
    name, other = ("libcuda.so", "libamdhip64.so")[:: 1 if arch.startswith("sm_") else -1]
    folder = Path(tempfile.gettempdir(), f"gpu-emulator-{digest}-{name}")
    with FileLock(f"{folder}.lock"):
        if not (folder / name).exists():
            subprocess.run([sys.executable, _SOURCE / "mkdriver.py", folder], check=True)
            (folder / other).unlink()
    return {
        "LD_LIBRARY_PATH": str(folder),
        "EMU_ARCH": arch,
        "EMU_COUNT": str(count),
        "EMU_SERVER": "exec " + shlex.join([sys.executable, str(_SOURCE / "server.py")]),
        "EMU_OBJDUMP": "llvm-objdump-22",
        "OPENBLAS_NUM_THREADS": "1",
    } | ({"EMU_LOG": str(log)} if log else {})
