"""Holds a tuned build against the untuned one on the CPU, and races it on its own device."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from tuner_service.errors import InputError
from tuner_service.listener import Listener
from tuner_service.process import isolation
from tuner_service.records import Timing
from tuner_service.runner.lock import claim

from .building import Outcome, build_untuned
from .dynamic.choosing import AT
from .loading import Model
from .user_flags import UserFlags

if TYPE_CHECKING:
    from tuner_service.backends.devices import Device

Functions = Mapping[str, Sequence[tuple[tuple[int, ...], str]]]
"""The shape and type of each entry point's arguments."""

_TOLERANCE = 1e-4
_HALF_TOLERANCES = {"f16": 16 * 2.0**-10, "bf16": 16 * 2.0**-7}
_QUANTIZED_TOLERANCE = 0.1
"""A value near a tie may round either way, and that step spreads through the later layers."""


@dataclass(frozen=True)
class Comparison:
    """One function of a model, built with and without the winners."""

    function: str
    difference: float
    """The largest, relative to the largest magnitude in the reference's output."""
    tolerance: float
    on_cpu: bool
    """The reference is a CPU build, and the tuned one is not."""
    untuned: Timing | None = None
    tuned: Timing | None = None
    """Only where a winner applied, and IREE's default is fit to race."""
    settled: bool = False
    """Whether that race fixed the speedup to within 10%."""


@dataclass(frozen=True)
class Check:
    inputs: list[Any]
    parameters: list[tuple[str | None, Path]]
    """A file without a scope serves every scope."""
    tolerance: float | None

    @classmethod
    def of(
        cls, inputs: Sequence[str | PathLike[str]], files: Sequence[str], tolerance: float | None
    ) -> Self:
        if tolerance is not None and not 0 <= tolerance < math.inf:
            raise InputError("--tolerance: must be a number from 0")
        return cls(list(map(_array, inputs)), list(map(_scoped, files)), tolerance)

    def fitting(self, functions: Functions) -> Functions:
        """Those that the inputs are arguments of."""

        def fits(array: Any, shape: tuple[int, ...], dtype: str) -> bool:
            sizes = array.ndim == len(shape) and all(
                wanted in (size, min(wanted, -1))
                for size, wanted in zip(array.shape, shape, strict=True)
            )
            return not dtype or (sizes and (array.dtype.kind != "f" or "f" in dtype))

        sized = {name.partition(AT)[0] for name in functions if AT in name}
        kept = (
            name for name in functions if (AT not in name if self.inputs else name not in sized)
        )
        functions = {name: functions[name] for name in kept}
        chosen = {
            name: types
            for name, types in functions.items()
            if len(types) == len(self.inputs)
            and all(fits(array, *each) for array, each in zip(self.inputs, types, strict=True))
        }
        if self.inputs and not chosen:
            taken = "; ".join(f"{name} takes {_listed(each)}" for name, each in functions.items())
            given = _listed([(array.shape, str(array.dtype)) for array in self.inputs])
            raise InputError(f"--input: got {given}, but {taken or 'the model takes none'}")
        return chosen if self.inputs else functions


def verify_build(
    model: Model,
    module: Path,
    layers: Sequence[Outcome],
    functions: Functions,
    device: "Device",
    flags: UserFlags,
    check: Check,
    listener: Listener,
) -> list[Comparison]:
    from tuner_service.backends.devices import attach

    from .contents import contents_of
    from .layers import survey

    target, on_cpu = device.target, device.target.threads is None
    contents = contents_of(text := model.preprocessed([*target.flags, *flags.beside(target)]))
    if count := len(contents.parameters):
        files = ", ".join(str(path) for _, path in check.parameters)
        source = f"from {files}" if files else "made up; --parameters FILE gives the real ones"
        listener.note(f"--verify: the external parameters ({count}) are {source}")
    # A GPU's untuned build may be the wrong one.
    host = attach("local-task") if on_cpu else device
    portable = UserFlags([], flags.beside(target), "") if on_cpu else flags
    # A long sum in 16 bits is too far off to hold anything against.
    widening = [x.adapter for x in survey(text).layers if x.adapter and x.adapter.widens]
    reference = build_untuned(model, host.target, portable, widening)
    rival = None
    applied = any(layer.status == "applied" for layer in layers)
    if applied and not any(layer.default_fault for layer in layers):
        rival = build_untuned(model, target, flags) if on_cpu or widening else reference
    calls = {name: (name.partition(AT)[0], types) for name, types in functions.items()}
    with claim([device.found], lambda: None):
        found = isolation.call(
            "tuner_service.runner.comparison:compare",
            *((host.found, reference), (device.found, module), rival),
            *(calls, check.inputs, contents.parameters, check.parameters),
            doing="running the model",
            environment=device.found.environment,
        )
    types = contents.computed_in.union(*((o.conv.dtype, o.conv.filter_dtype) for o in layers))
    usual = max([_TOLERANCE, *(_HALF_TOLERANCES.get(dtype, 0) for dtype in types)])
    if any(layer.conv.quantized for layer in layers) and "f32" in types:
        usual = _QUANTIZED_TOLERANCE
    tolerance = usual if check.tolerance is None else check.tolerance
    for name, _, finite, _ in found:
        if not finite:
            listener.warn(f"--verify: {name} gave no finite output to compare; give --input")
    if not found:
        listener.warn("--verify: no function takes a tensor, so nothing was compared")
    return [
        Comparison(name, off, tolerance, on_cpu, *(raced or ())) for name, off, _, raced in found
    ]


def _array(path: str | PathLike[str]) -> Any:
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


def _scoped(text: str) -> tuple[str | None, Path]:
    scope, _, name = str(text).partition("=")
    found = (None, Path(text)) if Path(text).is_file() or not name else (scope, Path(name))
    if not found[1].is_file():
        raise InputError(f"--parameters {text}: no such file")
    return found


def _listed(types: Sequence[tuple[tuple[int, ...], str]]) -> str:
    return ", ".join(
        f"{dtype}[{','.join(str(size) if size >= 0 else '?' for size in shape)}]"
        for shape, dtype in types
    )
