"""Builds the stand-ins for the vendors' libraries."""

import hashlib
import subprocess
import tempfile
from pathlib import Path

SOURCES = Path(__file__).parent
CACHE = SOURCES / "__pycache__"


def library_folder(source: str, name: str) -> Path:
    """A folder that holds `source`, built under `name`, and nothing else."""
    text = b"".join(path.read_bytes() for path in sorted(SOURCES.glob("*.[ch]")))
    folder = CACHE / f"{name}-{hashlib.sha256(text).hexdigest()[:16]}"
    if not (folder / name).exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            built = Path(scratch, name)
            flags = ["-O1", "-shared", "-fPIC", "-pthread", "-Wl,-Bsymbolic"]
            subprocess.run(["cc", *flags, SOURCES / source, "-o", built, "-ldl"], check=True)
            built.replace(folder / name)  # Atomic, so callers may race.
    return folder
