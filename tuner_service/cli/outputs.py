"""Where specs are written."""

from pathlib import Path
from typing import Annotated

import typer

from tuner_service.compiler.spec import Spec
from tuner_service.settings import load_settings

SpecPath = Annotated[
    Path | None, typer.Option("-o", "--output", metavar="SPEC", help="Write the spec here.")
]


def write_spec(spec: Spec, path: Path | None = None) -> list[str]:
    """Without a path, under its digest in the data folder, where its flags stay valid."""
    if path:
        return spec.write_as(path)
    return spec.write(load_settings().data_dir / "specs" / spec.digest)
