"""Results on disk, a file each. A file is replaced whole, so processes need no lock."""

import hashlib
import os
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path

from .files import replacing
from .settings import load_settings


@dataclass(frozen=True)
class Cache:
    folder: Path
    most_bytes: float

    def get(self, key: str) -> dict[str, bytes]:
        """Its parts by name. Empty for a damaged one too."""
        if not self.most_bytes:
            return {}
        try:
            with zipfile.ZipFile(self.folder / key) as archive:
                parts = {name: archive.read(name) for name in archive.namelist()}
        except Exception:  # zipfile raises errors of many unrelated classes.
            return {}
        with suppress(OSError):
            os.utime(self.folder / key)
        return parts

    def put(self, key: str, parts: Mapping[str, bytes]) -> None:
        """A folder that cannot be written only costs the next caller's time."""
        if sum(map(len, parts.values())) > self.most_bytes:
            return
        with suppress(OSError):
            self.folder.mkdir(0o700, parents=True, exist_ok=True)  # It may hold a model's weights.
            with replacing(self.folder / key) as file, zipfile.ZipFile(file, "w") as archive:
                for name, data in parts.items():
                    archive.writestr(name, data)
            self._prune()

    def _prune(self) -> None:
        """Those that were used longest ago go first."""
        files = []
        for path in self.folder.iterdir():
            with suppress(FileNotFoundError):
                files.append(((status := path.stat()).st_mtime_ns, status.st_size, path))
        total = 0
        for _, size, path in sorted(files, reverse=True):
            if (total := total + size) > self.most_bytes:
                path.unlink(missing_ok=True)


def builds() -> Cache:
    """Of predictions and compiled modules."""
    settings = load_settings()
    return Cache(settings.data_dir / "builds", settings.cache_gb * 1e9)


def key_of(*parts: object) -> str:
    """It covers this release too."""
    text = repr((_release(), *parts))
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def _release() -> str:
    """By our source itself, since a checkout's version number does not move."""
    digest = hashlib.sha256(metadata.version("iree-base-compiler").encode())
    for file in sorted(Path(__file__).parent.rglob("*")):
        if file.suffix in (".py", ".cu", ".cuh"):
            digest.update(file.read_bytes())
    return digest.hexdigest()
