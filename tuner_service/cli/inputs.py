"""A model's inputs for `tuner run`: the user's files, or random values."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tuner_service.build.options import read_input
from tuner_service.errors import InputError
from tuner_service.problem.reference import Array
from tuner_service.runtime.arguments import random_array
from tuner_service.runtime.signature import Signature, TensorInfo

_USUAL_SIZE = 64
"""For a dynamic size other than the batch."""


def model_inputs(
    infos: Sequence[TensorInfo], files: Sequence[tuple[str | None, Path]]
) -> tuple[dict[str, Array], list[str]]:
    """In order, with the names of those that are made up. Files without a name fill the gaps."""
    paths = {name: path for name, path in files if name is not None}
    rest = [info.name for info in infos if info.name not in paths]
    unnamed = [path for name, path in files if name is None]
    if len(paths) + len(unnamed) < len(files):
        raise InputError("--input: a name is given twice")
    if len(unnamed) > len(rest):
        raise InputError(f"--input: got {len(files)} files, and the model takes {len(infos)}")
    paths |= dict(zip(rest, unnamed, strict=False))
    given, missing = {k: read_input(path) for k, path in paths.items()}, rest[len(unnamed) :]
    sizes: dict[int | str | None, int] = {}
    for info in (each for each in infos if each.name in given):
        sizes.update(zip(info.shape or (), given[info.name].shape, strict=False))
        if info.dtype == "bfloat16" and given[info.name].dtype == "float32":  # No .npy holds it.
            given[info.name] = given[info.name].astype(info.dtype)
    rng = np.random.default_rng(0)
    for info in (each for each in infos if each.name in missing):
        usual = ((size, _USUAL_SIZE if axis else 1) for axis, size in enumerate(info.shape or ()))
        shape = [sizes.setdefault(n, to) if isinstance(n, str) else n or to for n, to in usual]
        given[info.name] = random_array(rng, shape, info.dtype)
    ordered = Signature(tuple(infos), ()).ordered((), given)
    return {info.name: array for info, array in zip(infos, ordered, strict=True)}, missing
