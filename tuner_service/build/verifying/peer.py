"""An ONNX model on ONNX Runtime as its users run it, for `tuner run --against`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tuner_service.errors import InputError
from tuner_service.runtime.onnx_runtime import Session

from .closeness import Array, error_of

_LEAST_TOLERANCE = 1e-3
_RANDOM = "Random", "Bernoulli", "Multinomial"


@dataclass(frozen=True)
class Agreement:
    error: float
    """The largest difference, as a share of its result's largest magnitude."""
    result: str
    """Which one has it."""
    tolerance: float
    excuse: str
    """Why two right runs of this model may be further apart."""

    @property
    def failed(self) -> bool:
        return self.error > self.tolerance and not self.excuse

    def __str__(self) -> str:
        text = f"The results differ by {self.error:.1e} of their scale (limit {self.tolerance:.2g})"
        if self.error <= self.tolerance:
            return f"{text}: they agree."
        return f"{text}, most in {self.result!r:.100}{self.excuse and f', but {self.excuse}'}."


class Peer:
    def __init__(self, path: Path, threads: int | None, inputs: Mapping[str, Array]) -> None:
        """With all its optimizations, and without `threads` on every core."""
        if not path.is_file():
            raise InputError(f"--against {path}: no such file")
        self._session = Session(path, threads or 0, f"--against {path}")
        self._path, self._inputs = path, dict(inputs)
        if set(self._session.inputs) != set(inputs):
            self._inputs = dict(zip(self._session.inputs, inputs.values(), strict=False))
        outputs = (each.name for each in self._session.outputs)
        self._expected = dict(zip(outputs, self.run(), strict=True))

    def run(self) -> list[Array]:
        return self._session.run(self._inputs)

    def agreement(self, results: Mapping[str, Array]) -> Agreement:
        from tuner_service.importers.onnx.shapes import graphs

        from .reference import is_quantizer, load, tolerance_of

        if len(results) != len(self._expected):
            counts = f"{len(self._expected)} results, and the module {len(results)}"
            raise InputError(f"--against {self._path}: it gives {counts}")
        names = results if results.keys() == self._expected.keys() else self._expected
        pairs = zip(names, results.values(), strict=True)
        error, worst = max((error_of(self._expected[name], got), name) for name, got in pairs)
        model = load(self._path)
        nodes, excuse = [node for graph in graphs(model.graph) for node in graph.node], ""
        if any(node.op_type.startswith(_RANDOM) for node in nodes):
            excuse = "the model draws random numbers"
        elif any(map(is_quantizer, nodes)):
            excuse = "a quantized model amplifies rounding: `tuner compile --verify` judges it"
        return Agreement(error, worst, max(tolerance_of(model), _LEAST_TOLERANCE), excuse)
