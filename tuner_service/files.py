"""Writing a file whole or not at all, and knowing beforehand that it can be."""

import os
import uuid
from pathlib import Path

from .errors import InputError


def write_atomically(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        draft.write_bytes(data)
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def check_writable(path: Path | None) -> None:
    """Before the work that would be written there."""
    if path:
        folder = next(each for each in (path, *path.absolute().parents) if each.exists())
        folder = folder.parent if folder == path and not path.is_dir() else folder
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise InputError(f"cannot write {path}: {folder} is not a writable folder")
