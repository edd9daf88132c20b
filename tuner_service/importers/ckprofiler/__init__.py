"""Command lines of Composable Kernel's ckProfiler."""

import re
from dataclasses import dataclass

from tuner_service.errors import InputError
from tuner_service.problem import keys
from tuner_service.problem.layouts import spatial_axes
from tuner_service.problem.parse import parse_problem

from ..collector import OtherOperationError, Warn
from ..reading import Item


@dataclass(frozen=True)
class _Operation:
    direction: str
    dtypes: tuple[str, ...]
    """By code: the operands' type, then the result's where it differs."""
    layouts: tuple[str, ...]
    forms: tuple[tuple[int, int], ...]
    """How many numbers stand before ND, and how many after the right pads."""


# Of input and output, then of the filter; * stands for the spatial axes.
_LAYOUTS = ("GN*C GO*I", "N*GC GO*I", "NGC* GO*I", "NGC* GOI*")
_OPERATIONS = {
    "grouped_conv_fwd": _Operation(
        "fwd",
        ("f32", "f16", "bf16", "i8 i8", "fp8", "bf8", "fp8/bf8", "bf8/fp8", "tf32"),
        _LAYOUTS,
        ((7, 0), (6, 0)),
    ),
    "grouped_conv_bwd_data": _Operation(
        "dgrad", ("f32", "f16", "bf16", "tf32"), _LAYOUTS, ((6, 0), (6, 1))
    ),
    "grouped_conv_bwd_weight": _Operation(
        "wgrad",
        ("f32", "f16", "bf16 f32", "bf8/fp8", "i8 i8", "bf16", "tf32"),
        ("GNC* GOI*", *_LAYOUTS),
        ((6, 1),),
    ),
}
_TAIL = ("kernel_size", "input_size", "stride", "dilation", "pad_left", "pad_right")
_CONVOLUTION = re.compile(r"\w*conv|grouped_(?!gemm)")
_WHOLE = re.compile(r"-?[0-9]{1,18}")


def parse(words: list[str], warn: Warn) -> list[Item]:
    name, *words = words
    if (operation := _OPERATIONS.get(name.removesuffix("_tile"))) is None:
        if name.isidentifier() and not _CONVOLUTION.match(name):
            raise OtherOperationError(name)
        raise InputError(f"unsupported operation {name!r}: use {', '.join(_OPERATIONS)}")
    numbers = _numbers(words)
    rank, groups, batch, outputs, inputs, *tail = numbers[_start(name, operation, numbers) :]
    dtype, _, output_dtype = _by_code("data type", operation.dtypes, numbers[0]).partition(" ")
    if dtype not in ("f32", "f16", "bf16", "i8"):
        raise InputError(f"data type {numbers[0]} computes in {dtype}, which is not supported")
    layouts = _by_code("layout", operation.layouts, numbers[1])
    layout, filter_layout = layouts.replace("*", spatial_axes(rank)).split()
    if groups < 1:
        raise InputError(f"groups: must be at least 1, not {groups}")
    conv = parse_problem(
        {field: tail[i * rank : (i + 1) * rank] for i, field in enumerate(_TAIL)}
        | {"direction": operation.direction, "dtype": dtype, "output_dtype": output_dtype or None}
        | {"batch": batch, "groups": groups}
        | {"in_channels": groups * inputs, "out_channels": groups * outputs}
        | {"input_layout": layout, "filter_layout": filter_layout, "output_layout": layout}
    )
    split_k = max([0, *tail[len(_TAIL) * rank :]])
    if conv.direction != "wgrad":
        if split_k > 1:
            warn(f"split_k {split_k} is left out: only a wgrad's reduction is split")
        split_k = 0
    return [Item(keys.simplest(conv), split_k=split_k or None)]


def _numbers(words: list[str]) -> list[int]:
    # These choose among the profiler's own kernels.
    words = re.sub(r"--instance[ =]\d+|--list-instances", "", " ".join(words)).split()
    if words[-1:] == ["all"]:
        words[-1] = "0"
    for position, word in enumerate(words, 1):
        if not _WHOLE.fullmatch(word):
            raise InputError(f"argument {position} must be a whole number, not {word!r}")
    return [int(word) for word in words]


def _start(name: str, operation: _Operation, numbers: list[int]) -> int:
    """Where ND stands."""

    def count(rank: int, before: int, after: int) -> int:
        return before + 5 + len(_TAIL) * rank + after

    for before, after in operation.forms:
        for rank in 1, 2, 3:
            if len(numbers) == count(rank, before, after) and numbers[before] == rank:
                return before
    one, two, three = (count(rank, *operation.forms[0]) for rank in (1, 2, 3))
    raise InputError(
        f"{name} has {len(numbers)} numbers; it takes {one}, {two} or {three} where number "
        f"{operation.forms[0][0] + 1}, the count of spatial axes, is 1, 2 or 3"
    )


def _by_code(what: str, choices: tuple[str, ...], code: int) -> str:
    if not 0 <= code < len(choices):
        raise InputError(f"unknown {what} {code}: the codes are 0 to {len(choices) - 1}")
    return choices[code]
