"""A model's inputs and outputs, and the check of a call against them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import ml_dtypes  # noqa: F401  It gives NumPy the name bfloat16.
import numpy as np

from tuner_service.errors import InputError

Shape = tuple[int | str | None, ...]
"""A dynamic size is its name, or None if it has none."""


@dataclass(frozen=True)
class TensorInfo:
    name: str
    shape: Shape | None
    """None for an output whose rank the model does not declare."""
    dtype: np.dtype[Any]

    @property
    def type(self) -> str:
        return type_text(self.shape, self.dtype)


@dataclass(frozen=True)
class Signature:
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]

    def to_json(self) -> dict[str, Any]:
        return {
            side: [{"name": x.name, "shape": x.shape, "dtype": x.dtype.name} for x in tensors]
            for side, tensors in (("inputs", self.inputs), ("outputs", self.outputs))
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        """Raises `KeyError`, `TypeError` or `ValueError` for anything else."""
        return cls(tuple(map(_info, data["inputs"])), tuple(map(_info, data["outputs"])))

    def ordered(self, by_position: Sequence[Any], by_name: Mapping[str, Any]) -> list[Any]:
        """A call's arguments, in the order of the inputs."""
        rest = [info.name for info in self.inputs[len(by_position) :]]
        if len(by_position) > len(self.inputs):
            cause = f"got {len(by_position)} arguments"
        elif by_name.keys() == set(rest):
            return [*by_position, *(by_name[name] for name in rest)]
        elif extra := [name for name in by_name if name not in rest]:
            known = any(info.name == extra[0] for info in self.inputs)
            cause = f"input {extra[0]!r:.100} {'is given twice' if known else 'is unknown'}"
        else:
            cause = f"input {next(name for name in rest if name not in by_name)!r} is missing"
        taken = ", ".join(f"{info.name!r}: {info.type}" for info in self.inputs)
        raise InputError(f"{cause}; the model takes {taken or 'no input'}")

    def check(self, arrays: Sequence[Any], side: str = "input") -> None:
        sizes: dict[str, tuple[int, str]] = {}
        for info, array in zip(self.inputs, arrays, strict=True):
            if array.dtype != info.dtype or (
                array.shape != info.shape and not _fits(info, array.shape, sizes)
            ):
                got = type_text(array.shape, array.dtype)
                raise InputError(f"{side} {info.name!r}: expected {info.type}, got {got}")


def type_text(shape: Shape | None, dtype: np.dtype[Any]) -> str:
    sizes = ["..."] if shape is None else ("?" if size is None else str(size) for size in shape)
    return f"{dtype}[{','.join(sizes)}]"


def _fits(info: TensorInfo, shape: tuple[int, ...], sizes: dict[str, tuple[int, str]]) -> bool:
    """`sizes` gathers each named size, with the input that gave it first."""
    if info.shape is None or len(info.shape) != len(shape):
        return info.shape is None
    for declared, size in zip(info.shape, shape, strict=True):
        if isinstance(declared, str):
            known, source = sizes.setdefault(declared, (size, info.name))
            if known != size:
                raise InputError(
                    f"input {info.name!r}: its size {declared!r} is {size}, "
                    f"but {known} in input {source!r}"
                )
        elif declared is not None and declared != size:
            return False
    return True


def _info(data: Mapping[str, Any]) -> TensorInfo:
    shape = None if data["shape"] is None else tuple(data["shape"])
    return TensorInfo(str(data["name"]), shape, np.dtype(str(data["dtype"])))
