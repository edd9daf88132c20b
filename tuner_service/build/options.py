"""The options of `compile_model`, checked before any work starts."""

import math
import os
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, get_args

from tuner_service.errors import InputError
from tuner_service.records.options import Accept

from .flags import UserFlags

MAX_THREADS = 64


@dataclass(frozen=True, kw_only=True)
class BuildOptions:
    device: str | None
    target: str | None
    threads: int | None
    accept: Accept
    winograd: bool
    flags: UserFlags
    verify: bool
    profile: bool
    inputs: list[Any]
    parameters: list[tuple[str | None, Path]]
    """A file without a scope serves every scope."""
    tolerance: float | None
    package: bool = False

    def __post_init__(self) -> None:
        if self.target and (self.device or self.verify):
            raise InputError(
                "--target builds for a device elsewhere: it takes no --device or --verify"
            )
        if self.target and self.profile:
            raise InputError("--profile runs the build here: it takes --device, not --target")
        if self.threads is not None and not (self.target and 1 <= self.threads <= MAX_THREADS):
            raise InputError(f"--threads: needs --target, and a number from 1 to {MAX_THREADS}")
        if self.accept not in (levels := get_args(Accept)):
            raise InputError(f"--accept: {self.accept!r:.40} is unknown; use {', '.join(levels)}")
        if self.tolerance is not None and not self.verify:
            raise InputError("--tolerance: you also need --verify")
        if self.tolerance is not None and not 0 <= self.tolerance < math.inf:
            raise InputError("--tolerance: must be a number from 0")
        runs = self.verify or self.profile or (self.package and not self.target)
        if (self.inputs or self.parameters) and not runs:
            raise InputError("--input and --parameters need --verify or --profile")


def read_input(path: str | PathLike[str]) -> Any:
    from numpy.lib.format import read_array

    try:
        with open(path, "rb") as file:
            array = read_array(file)
    except OSError as error:
        raise InputError(f"--input {path}: {error.strerror or error}") from None
    except (ValueError, MemoryError) as error:
        raise InputError(f"--input {path}: is not a .npy file of numbers: {error}") from None
    if array.dtype.kind not in "fiub":
        raise InputError(f"--input {path}: holds {array.dtype}, not real numbers")
    return array


def named_file(text: str) -> tuple[str | None, Path]:
    """Of [NAME=]FILE, where either may have an equals sign of its own."""
    cuts = [(text[:at], text[at + 1 :]) for at, letter in enumerate(text) if letter == "="]
    for name, file in (None, text), *cuts:
        if os.path.isfile(file):
            return name, Path(file)
    raise InputError(f"{text}: no such file")
