"""Where specs are written."""

import os
from pathlib import Path
from typing import Annotated

import typer

from tuner_service.compiler.spec import Spec
from tuner_service.errors import InputError
from tuner_service.settings import load_settings

SpecPath = Annotated[
    Path | None, typer.Option("-o", "--output", metavar="SPEC", help="Write the spec here.")
]


def check_writable(path: Path | None) -> None:
    """Before the work that would be written there."""
    if path:
        folder = next(each for each in (path, *path.absolute().parents) if each.exists())
        folder = folder.parent if folder == path and not path.is_dir() else folder
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise InputError(f"cannot write {path}: {folder} is not a writable folder")


def write_spec(spec: Spec, path: Path | None = None) -> list[str]:
    """Without a path, under its digest in the data folder, where its flags stay valid."""
    if path:
        return spec.write_as(path)
    return spec.write(load_settings().data_dir / "specs" / spec.digest)
