"""The values that `--dim` gives to a model's symbolic sizes."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from math import prod

from tuner_service.errors import InputError

Dims = Mapping[str, int | Sequence[int]]
MOST_COMBINATIONS = 32

_SIZE = r"\s*[1-9][0-9]{0,8}\s*"


def parse_dims(settings: Iterable[str] | None) -> dict[str, int | tuple[int, ...]]:
    dims: dict[str, int | tuple[int, ...]] = {}
    for setting in settings or ():
        if not (match := re.fullmatch(rf"(.+?)\s*=({_SIZE}(?:,{_SIZE})*)", setting.strip())):
            raise InputError(
                f"--dim {setting!r:.200}: write NAME=SIZE with a size from 1, "
                "as in batch=8 or batch=1,4,8"
            )
        sizes = tuple(sorted(set(map(int, match[2].split(",")))))
        value = sizes if len(sizes) > 1 else sizes[0]
        if dims.setdefault(match[1], value) != value:
            raise InputError(f"--dim {match[1]!r} is given two sizes: list them, as in batch=1,4")
    listed(dims)
    return dims


def listed(dims: Dims) -> dict[str, list[int]]:
    """Each one's sizes, the smallest first."""
    found = {name: sorted({x} if isinstance(x, int) else set(x)) for name, x in dims.items()}
    for name, sizes in found.items():
        if not sizes or not all(isinstance(size, int) for size in sizes):
            raise InputError(f"--dim {name}: needs one or more whole numbers")
    if (count := prod(map(len, found.values()))) > MOST_COMBINATIONS:
        raise InputError(f"--dim: {count} combinations of sizes; the limit is {MOST_COMBINATIONS}")
    return found


def fixed_sizes(dims: Dims) -> dict[str, int]:
    return {name: sizes[0] for name, sizes in listed(dims).items() if len(sizes) == 1}


def combinations(dims: Dims) -> list[dict[str, int]]:
    return [dict(zip(dims, sizes, strict=True)) for sizes in product(*listed(dims).values())]
