"""A model file as something that `iree-compile` reads, and the convolutions in it."""

import os
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from tuner_service.compiler.invoke import CompileError, run_compiler
from tuner_service.compiler.proof import ELIDED
from tuner_service.errors import InputError
from tuner_service.importers.sizes import Dims, listed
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
    unbound: Sequence[str] | None = None
    """The symbolic sizes that have no value, if the model has names for them."""
    note: str = ""
    """What the user should know of how it was read."""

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

        found = survey(self.preprocessed(flags))
        return found if self.unbound is None else replace(found, unbound=list(self.unbound))

    def with_views(self, flags: Sequence[str] = ()) -> Path:
        """At the phase where every front end's functions take buffer views."""
        path = Path(tempfile.mkdtemp(dir=self.scratch), "abi.mlirbc")
        self.compile([*flags, "--compile-to=abi", "--emit-mlir-bytecode", f"-o={path}"])
        return path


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
def open_model(path: Path, dims: Dims, *, weights: bool) -> Iterator[Model]:
    if not (kind := kind_of(path)):
        cause = "is neither an ONNX model nor MLIR" if path.is_file() else "no such file"
        raise InputError(f"{path}: {cause}")
    with tempfile.TemporaryDirectory(prefix="tuner-model-") as folder:
        model, doing = Model(path, Path(folder) / "model.mlirbc", Path(folder)), f"importing {path}"
        if kind == "onnx":
            yield for_sizes(model, dims, partial(_imported, weights))
        elif dims:
            function, given = f"{__package__}.dynamic.freezing:freeze", replace(model, mlir=path)
            isolation.call(function, given.with_views(), model.mlir, dict(dims), doing=doing)
            yield model
        else:
            yield replace(model, mlir=path)


def for_sizes(model: Model, dims: Dims, write: Callable[[Model, dict[str, int]], Model]) -> Model:
    """`write` makes the MLIR of an ONNX model at one size each. Several are joined into one."""
    lists, doing = listed(dims), f"importing {model.origin}"
    fixed = {name: sizes[0] for name, sizes in lists.items() if len(sizes) == 1}
    if len(fixed) == len(lists):
        return write(model, fixed)
    function = f"{__package__}.dynamic.onnx_choices:choices_for"
    choices, note = isolation.call(function, model.origin, lists, doing=doing)
    if not choices.places:
        return write(model, fixed)
    modules, unbound = [], None
    for sizes in [*choices.sizes, {}] if choices.general else choices.sizes:
        part = write(model, {**fixed, **sizes})
        modules.append(part.with_views())
        unbound = part.unbound if sizes else unbound
    isolation.call(f"{__package__}.dynamic.joining:join", modules, model.mlir, choices, doing=doing)
    return replace(model, unbound=unbound, note=note)


def _imported(weights: bool, model: Model, sizes: dict[str, int]) -> Model:
    function, doing = f"{__package__}.onnx_import:convert", f"importing {model.origin}"
    unbound = isolation.call(function, model.origin, model.mlir, sizes, weights, doing=doing)
    return replace(model, unbound=unbound)
