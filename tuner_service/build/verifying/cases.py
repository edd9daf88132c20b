"""The calls that are verified, and the values that dynamic sizes take in them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count

import numpy as np

from tuner_service.compiler.text import commas
from tuner_service.errors import InputError
from tuner_service.importers.sizes import Dims, combinations, listed
from tuner_service.runtime.arguments import random_array
from tuner_service.runtime.signature import Signature, TensorInfo

from .closeness import Array

Sizes = Mapping[str, int]
Arguments = Sequence[TensorInfo]
"""Each dynamic size has the name that `--dim` gives it."""
Functions = Mapping[str, Arguments]

_BATCHES = (1, 3)
_LENGTHS = ((32, 64, 128, 224, 256, 1024, 8, 1), (37, 48, 96, 160, 288, 1536, 5, 2))
"""Two sizes are tried, an even and an odd one. Each row goes on with what fussier models take."""


@dataclass(frozen=True)
class Case:
    function: str
    arguments: Sequence[Array]
    sizes: Sizes = field(default_factory=dict)
    """The values that were chosen for dynamic sizes."""
    tuned: bool = True
    """Whether winners can be for these sizes, so that a race says something."""

    @property
    def inputs(self) -> list[Array]:
        """With bf16 as f32, which NumPy and ONNX Runtime can compute in."""
        return [x.astype(np.float32) if x.dtype == "bfloat16" else x for x in self.arguments]

    @property
    def title(self) -> str:
        shapes = commas(list(each.shape) for each in self.arguments)
        return f"{self.function} at sizes {shapes}" if self.sizes else self.function


@dataclass(frozen=True)
class Expected:
    """What ONNX Runtime gives."""

    cases: Sequence[Case]
    outputs: Sequence[Sequence[Array]]
    names: Sequence[str]
    tolerance: float
    quantized: bool


def cases_for(functions: Functions, dims: Dims, inputs: Sequence[Array]) -> Iterator[Case]:
    """Nothing is run to choose them, so lengths are equal: MLIR does not say which must agree."""
    yield from given_cases(functions, inputs) if inputs else ()
    for name, arguments in functions.items() if not inputs else ():
        lengths = [size for size, axis in _axes(arguments).items() if axis and size not in dims]
        for choices, tuned in sizes_to_try(arguments, dims):
            sizes = next(each for each in choices if len({each[size] for size in lengths}) < 2)
            yield Case(name, made_up(arguments, sizes), sizes, tuned)


def given_cases(functions: Functions, inputs: Sequence[Array]) -> list[Case]:
    """Of the functions that the inputs fit."""
    cases, causes = [], []
    for name, arguments in functions.items():
        signature = Signature(tuple(arguments), ())
        try:
            signature.check(arrays := list(map(_held, signature.ordered(inputs, {}), arguments)))
            cases.append(Case(name, arrays))
        except InputError as error:
            causes.append(f"{name}: {error}")
    if not cases:
        raise InputError(f"--input: {'; '.join(causes) or 'the model takes none'}")
    return cases


def made_up(arguments: Arguments, sizes: Sizes, rows: Mapping[str, int] = {}) -> list[Array]:
    """`rows` are those of the tables that arguments look up. Other indices are 0 or 1."""
    rng = np.random.default_rng(0)
    return [
        _held(random_array(rng, concrete(x, sizes), x.dtype, rows.get(x.name, 2)), x)
        for x in arguments
    ]


def concrete(argument: TensorInfo, sizes: Sizes) -> list[int]:
    return [size if isinstance(size, int) else sizes[str(size)] for size in argument.shape or ()]


def _held(values: Array, argument: TensorInfo) -> Array:
    """Rounded to the argument's type. MLIR's integers have no sign."""
    if argument.dtype.kind not in "fiub" and argument.dtype != "bfloat16":
        raise InputError(f"cannot pass {argument.name!r:.100}: it is no tensor of real numbers")
    with np.errstate(all="ignore"):
        held = values.astype(argument.dtype)
    if held.dtype.kind in "iub" and not np.array_equal(held.astype(values.dtype), values):
        raise InputError(f"the values for {argument.name!r:.100} do not fit its type {held.dtype}")
    return held


def _axes(arguments: Iterable[TensorInfo]) -> dict[str, int]:
    """The first axis that each dynamic size stands on."""
    axes: dict[str, int] = {}
    for axis, size in (each for x in arguments for each in enumerate(x.shape or ())):
        if isinstance(size, str):
            axes.setdefault(size, axis)
    return axes


def sizes_to_try(arguments: Arguments, dims: Dims) -> Iterator[tuple[list[Sizes], bool]]:
    """For each case, its sizes in order of preference, and whether they can be tuned."""
    axes = _axes(arguments)
    lists = {name: sizes for name, sizes in listed(dims).items() if name in axes}
    free = [name for name in axes if name not in lists]
    for sizes in combinations(lists):
        yield [sizes | picked for picked in _picks(free, axes, 0)], True
    first = {name: sizes[0] for name, sizes in lists.items()}
    if free:
        yield [first | picked for picked in _picks(free, axes, 1)], False
    for name, values in lists.items():
        if len(values) > 1:
            others = (values[-1] + 1, values[-1] + values[0], 2 * values[-1])
            picks = _picks(free, axes, 0)
            yield [first | picked | {name: size} for picked in picks for size in others], False


def _picks(names: Sequence[str], axes: Sizes, turn: int) -> list[dict[str, int]]:
    """Unequal lengths come first, since they show axes that are mixed up."""
    picks = []
    for batch in _BATCHES[turn], 2 * turn + 2:
        for length in _LENGTHS[turn]:
            for step in 8, 0:
                lengths = count(length, step)
                picks.append({name: next(lengths) if axes[name] else batch for name in names})
    return [dict(each) for each in dict.fromkeys(tuple(pick.items()) for pick in picks)]
