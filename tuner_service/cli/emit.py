from typing import Annotated

import typer

from tuner_service.compiler.emit import emit

from .sources import Dims, read_one


def command(
    source: Annotated[str, typer.Argument(help="A file, - or a literal with one problem")],
    dim: Dims = None,
) -> None:
    """Print a problem's MLIR."""
    print(emit(read_one(source, dim).conv), end="")
