"""The options that choose a target."""

from typing import Annotated

import typer

DeviceUri = Annotated[
    str | None,
    typer.Option(
        "--device",
        metavar="URI",
        help="hip://0, cuda://0, vulkan, local-task or local-sync. By default a GPU, else the CPU.",
    ),
]
Flags = Annotated[
    list[str] | None,
    typer.Option("--flag", metavar="FLAG", help="An iree-compile flag. It is part of the target."),
]
TargetName = Annotated[
    str | None,
    typer.Option(
        "--target", metavar="TARGET", help="A stored target's id, or its architecture's name."
    ),
]
