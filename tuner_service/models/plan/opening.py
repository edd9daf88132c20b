"""An ONNX file's plan. The graph and its weights stay in children: ONNX's native code may crash."""

import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tuner_service.errors import TunerError
from tuner_service.importers.sizes import Dims, combinations
from tuner_service.listener import Listener
from tuner_service.problem import Conv
from tuner_service.process import isolation
from tuner_service.records import Target

from ..loading import Model, kind_of

_CHILD = f"{__package__}.child"


@dataclass(frozen=True)
class PlannedLayer:
    conv: Conv
    """As it runs. Its name is the model's."""
    product: bool
    """It is a matrix product in the model."""
    plain: Conv | None
    """Its convolution alone, as a log or a build op by op has it."""


@dataclass(frozen=True)
class Plan:
    origin: Path
    stored: Path
    layers: list[PlannedLayer]
    """One for each use."""
    functions: dict[str, list[tuple[tuple[int, ...], str]]]
    """The arguments of its entry point."""
    in_floats: list[str]
    """The nodes of a quantized model that do not run in 8 bits."""

    def written(self, target: Target, plain: Collection[str] = ()) -> Model:
        """Convolutions whose key is in `plain` are written as their plain problems."""
        folder = Path(tempfile.mkdtemp(dir=self.stored.parent))
        mlir, doing = folder / "plan.mlirbc", f"writing the plan of {self.origin}"
        isolation.call(f"{_CHILD}:write", self.stored, mlir, target, set(plain), doing=doing)
        return Model(self.origin, mlir, folder)


@contextmanager
def open_plan(
    path: Path, dims: Dims, *, weights: bool, listener: Listener | None = None
) -> Iterator[Plan | None]:
    """None for MLIR, and for a model that must be built op by op. Only `weights` can be written."""
    sizes, *others = combinations(dims)
    if kind_of(path) != "onnx" or others:
        yield None
        return
    with tempfile.TemporaryDirectory(prefix="tuner-plan-") as folder:
        arguments = path, sizes, weights, Path(folder) / "graph"
        try:
            plan = isolation.call(f"{_CHILD}:plan", *arguments, doing="planning it")
        except TunerError as error:
            plan = None
            if listener:
                listener.note(f"{path}: is taken op by op: {error}")
        yield plan
