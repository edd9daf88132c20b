"""A model file as something that `iree-compile` reads, and the convolutions in it."""

import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from tuner_service.compiler.invoke import CompileError, run_compiler
from tuner_service.compiler.proof import ELIDED
from tuner_service.errors import InputError
from tuner_service.process import isolation

if TYPE_CHECKING:
    from tuner_service.models.layers import Survey

COMPILE_TIMEOUT_S = 6 * 3600
_MLIR_TEXT = re.compile(rb'^\s*("?(func|util)\.func\b|"builtin\.module"|module\b[^=\n]*[{=])', re.M)


@dataclass(frozen=True)
class Model:
    origin: Path
    mlir: Path
    scratch: Path

    def compile(self, arguments: Sequence[str]) -> str:
        try:
            return run_compiler(
                [str(self.mlir.absolute()), *arguments], timeout_s=COMPILE_TIMEOUT_S
            )
        except CompileError as error:
            raise InputError(f"{self.origin}: IREE cannot compile it: {error}") from None

    def preprocessed(self, flags: Sequence[str]) -> str:
        """At the phase where a preprocessing spec meets it, without its weights."""
        stop = "--compile-to=preprocessing", "--mlir-print-debuginfo"
        return self.compile([*flags, *stop, *ELIDED])

    def survey(self, flags: Sequence[str]) -> "Survey":
        from tuner_service.models.layers import survey

        return survey(self.preprocessed(flags))


def kind_of(source: str | Path) -> Literal["onnx", "mlir"] | None:
    """None for anything but a model's file."""
    if not os.path.isfile(source):
        return None
    with open(source, "rb") as file:
        head = file.read(65_536)
    return kind_by_content(head, Path(source).suffix.lower())


def kind_by_content(head: bytes, suffix: str = "") -> Literal["onnx", "mlir"] | None:
    if suffix in (".mlir", ".mlirbc") or head.startswith(b"ML\xefR"):
        return "mlir"
    # A protobuf that starts with its first field, the version of ONNX's format.
    if suffix == ".onnx" or re.match(rb"\x08[\x01-\x1f]", head):
        return "onnx"
    return "mlir" if _MLIR_TEXT.search(head[:65_536]) else None


@contextmanager
def open_model(path: Path, dims: Mapping[str, int], *, weights: bool) -> Iterator[Model]:
    if not (kind := kind_of(path)):
        cause = "is neither an ONNX model nor MLIR" if path.is_file() else "no such file"
        raise InputError(f"{path}: {cause}")
    with tempfile.TemporaryDirectory(prefix="tuner-model-") as folder:
        mlir = path
        if kind == "onnx":
            mlir = Path(folder) / "model.mlirbc"
            function = f"{__package__}.onnx_import:convert"
            isolation.call(function, path, mlir, dict(dims), weights, doing=f"importing {path}")
        yield Model(path, mlir, Path(folder))
