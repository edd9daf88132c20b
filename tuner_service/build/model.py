"""A model's file, as its plan and as IREE imports it. ONNX's native code runs in children."""

import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, get_args

from tuner_service.backends import backend_of
from tuner_service.compiler.deferred import Deferred
from tuner_service.errors import InputError, TunerError
from tuner_service.graph.plan import Plan
from tuner_service.graph.unsupported import Unplannable, Unsupported
from tuner_service.importers.sizes import Dims, combinations, fixed_sizes, listed
from tuner_service.listener import Listener
from tuner_service.problem.dtypes import is_integer
from tuner_service.process.isolation import Child
from tuner_service.records import Target
from tuner_service.records.options import Precision
from tuner_service.runtime.manifest import Manifest
from tuner_service.runtime.signature import TensorInfo

from .dynamic.choosing import Choices
from .lowering.kernels import Kernels
from .mlir import Mlir

_MLIR_TEXT = re.compile(rb'^\s*("?(func|util)\.func\b|"builtin\.module"|module\b[^=\n]*[{=])', re.M)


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


@dataclass(frozen=True)
class _Function:
    """The plan of one choice of sizes."""

    sizes: dict[str, int]
    plan: Plan
    graph: Path


@dataclass
class Model:
    path: Path
    dims: Dims
    scratch: Path
    weights: bool
    """Without them, its layers can be listed but it cannot be built."""
    listener: Listener
    child: Child
    """It runs one step after another, so ONNX and IREE are imported once."""
    precision: Precision | None = None
    functions: list[_Function] = field(default_factory=list)
    """The parts of `plan`."""

    def __post_init__(self) -> None:
        self._fixed = fixed_sizes(self.dims)
        self._lists = {k: sizes for k, sizes in listed(self.dims).items() if k not in self._fixed}

    @cached_property
    def plan(self) -> Plan | None:
        """Of all listed sizes. None for MLIR, and for a model that must be built op by op."""
        if kind_of(self.path) != "onnx":
            return None
        try:
            choices = self._choices.sizes if self._choices else [{}]
            self.functions = [self._planned(self._fixed | dict(sizes)) for sizes in choices]
        except TunerError as error:
            if isinstance(error, Unsupported) and self.weights:  # Its layers may still be tuned.
                raise
            if self.weights:
                _ = self.arguments  # A file that is no valid model fails here, ahead of the note.
            self.listener.note(f"{self.path}: is taken op by op: {error}")
            return None
        plans = [function.plan for function in self.functions]
        layers = [layer for plan in plans for layer in plan.layers]
        flops, subgraphs = (
            sum(x.other_flops for x in plans),
            [s for x in plans for s in x.subgraphs],
        )
        return replace(plans[0], layers=layers, other_flops=flops, subgraphs=subgraphs)

    def plan_for(self, target: Target | None) -> Plan | None:
        """On a GPU, whose best kernels need fixed sizes, a lone dynamic batch is listed as 1."""
        if not self.plan or self.plan.is_static or not target or target.threads:
            return self.plan
        name, *others = self._axes or [""]
        is_batch = "batch" in name.lower() or any(axis == 0 for _, axis in self._axes.get(name, ()))
        if is_batch and not (others or self._choices):
            self._lists = {name: [1]}
            del self.plan, self._choices
            return self.plan_for(target)
        in_bytes = any(x.dynamic and is_integer(x.conv.dtype) for x in self.plan.layers)
        if backend_of(target).takes_any_size(target) and not in_bytes:
            return self.plan
        self.listener.note(f"{self.path}: is taken op by op: it has dynamic shapes")
        return None

    def lowered(
        self, target: Target, kernels: Kernels, *, defer: bool = False
    ) -> tuple[Mlir, set[str]]:
        """Also gives the keys whose chosen knobs serve at run-time sizes."""

        def written(functions: list[_Function]) -> tuple[list[Mlir], set[str]]:
            parts = {function.graph: self._new_mlir() for function in functions}
            deferred = Deferred(self._new_mlir().path.with_name("weights")) if defer else None
            files = {graph: part.path for graph, part in parts.items()}
            arguments = files, target, kernels, deferred
            took, deferred = self._in_child("lowering.module:write_files", "lowering", *arguments)
            return [replace(x, planned=True, deferred=deferred) for x in parts.values()], took

        if self._choices and backend_of(target).takes_any_size(target):
            try:
                general = self._planned(self._fixed, self._choices.sizes[-1])
                (*parts, last), took = written([*self.functions, general])
                return self._joined(parts, last), took
            except Unplannable:
                if target.threads:
                    raise
        parts, took = written(self.functions)
        return self._with_imported(parts), took

    def manifest(self, target: Target, flags: Sequence[str]) -> Manifest:
        arguments = self.path, self._fixed, target, flags
        found: Manifest = self._in_child("signatures:manifest_of", "reading", *arguments)
        return found

    @cached_property
    def arguments(self) -> dict[str, Sequence[TensorInfo]]:
        """Of an ONNX model."""
        return dict(self._in_child("signatures:onnx_arguments", "reading", self.path, self._fixed))

    @cached_property
    def imported(self) -> Mlir:
        if kind_of(self.path) == "onnx":
            choices = self._choices.sizes if self._choices else [{}]
            return self._with_imported([self._imported_at(self._fixed | dict(x)) for x in choices])
        given = Mlir(self.path, self.path, self.scratch)
        if not self.dims:
            return given
        frozen = self._new_mlir()
        arguments = given.with_views(), frozen.path, dict(self.dims)
        return replace(
            frozen, note=_note(self._in_child("dynamic.freezing:freeze", "importing", *arguments))
        )

    @cached_property
    def _axes(self) -> dict[str, list[tuple[int, int]]]:
        """By the name of each size that stays dynamic, the arguments and axes that have it."""
        (arguments,), places = self.arguments.values(), defaultdict(list)
        for number, argument in enumerate(arguments):
            for axis, size in enumerate(argument.shape or ()):
                if isinstance(size, str):
                    places[size].append((number, axis))
        return dict(places)

    @cached_property
    def _choices(self) -> Choices | None:
        """None unless one of the model's own sizes has a list."""
        several = {name: sizes for name, sizes in self._lists.items() if name in self._axes}
        return Choices(self._axes, combinations(several)) if several else None

    def _planned(self, sizes: dict[str, int], typical: Mapping[str, int] = {}) -> _Function:
        graph = self._new_mlir().path.with_name("graph")
        arguments = self.path, sizes, typical, graph if self.weights else None, self.precision
        plan = self.child.call(
            "tuner_service.graph.planning:plan_file", *arguments, doing="planning it"
        )
        return _Function(sizes, plan, graph)

    def _imported_at(self, sizes: Mapping[str, int]) -> Mlir:
        mlir = self._new_mlir()
        arguments = self.path, mlir.path, sizes, self.weights
        self._in_child("imported.onnx_import:convert", "importing", *arguments)
        return replace(mlir, unbound=sorted(self._axes.keys() - sizes.keys()))

    def _with_imported(self, parts: list[Mlir]) -> Mlir:
        """IREE's own import takes the sizes that are not listed."""
        if not self._choices:
            return parts[0]
        joined = self._joined(parts, self._imported_at(self._fixed))
        return replace(joined, note=_note(list(self._choices.sizes[0])))

    def _joined(self, parts: list[Mlir], general: Mlir) -> Mlir:
        files, path = [part.with_views() for part in (*parts, general)], self._new_mlir().path
        self._in_child("dynamic.joining:join", "joining the sizes of", files, path, self._choices)
        return replace(parts[0], path=path)

    def _new_mlir(self) -> Mlir:
        path = Path(tempfile.mkdtemp(dir=self.scratch), "model.mlirbc")
        return Mlir(self.path, path, self.scratch, kind_of(self.path) == "onnx")

    def _in_child(self, function: str, doing: str, *arguments: object) -> Any:
        return self.child.call(
            f"{__package__}.{function}", *arguments, doing=f"{doing} {self.path}"
        )


def _note(symbols: list[str]) -> str:
    return f"an unlisted size of {' or '.join(symbols)} runs on IREE's own code" * bool(symbols)


@contextmanager
def open_model(
    path: Path,
    dims: Dims,
    *,
    weights: bool,
    listener: Listener | None = None,
    precision: Precision | None = None,
) -> Iterator[Model]:
    if not kind_of(path):
        cause = "is neither an ONNX model nor MLIR" if path.is_file() else "no such file"
        raise InputError(f"{path}: {cause}")
    if precision not in (None, *get_args(Precision)):
        raise InputError(f"--precision: {precision!r:.40} is unknown; use f16 or bf16")
    if precision and kind_of(path) != "onnx":
        raise InputError(f"--precision: {path} is MLIR, and only an ONNX model can be converted")
    with tempfile.TemporaryDirectory(prefix="tuner-model-") as folder, closing(Child()) as child:
        child.start()
        yield Model(path, dims, Path(folder), weights, listener or Listener(), child, precision)
