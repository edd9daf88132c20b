"""A loaded model. It checks a call, and leaves the running to an executor."""

import sys
import threading
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from tuner_service.errors import InputError
from tuner_service.problem.reference import Array

from .cuda_tensors import CudaTensor, card_of
from .executor import ModuleExecutor
from .interchange import as_array, as_capsule, as_tensor, is_tensor
from .signature import Signature, TensorInfo


class Executor(Protocol):
    @property
    def signature(self) -> Signature: ...

    @property
    def device(self) -> str: ...

    @property
    def threads(self) -> int | None:
        """On a CPU."""

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        """The arrays fit the signature, in any memory layout. The caller owns the results."""


class Model:
    """Any thread may call it. The calls take turns."""

    def __init__(self, executor: Executor) -> None:
        self._executor, self._signature = executor, executor.signature
        self._lock = threading.Lock()
        self.device, self.threads = executor.device, executor.threads

    @property
    def inputs(self) -> list[TensorInfo]:
        return list(self._signature.inputs)

    @property
    def outputs(self) -> list[TensorInfo]:
        return list(self._signature.outputs)

    def run(
        self, inputs: Mapping[str, Any], out: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """The results by name, in order. `out` has a tensor on the model's card for each."""
        if not isinstance(inputs, Mapping):
            raise InputError(
                "run takes a dictionary of arrays; call the model to pass them in order"
            )
        results = self._results(self._signature.ordered((), inputs), out)
        return {info.name: x for info, x in zip(self._signature.outputs, results, strict=True)}

    def __call__(self, /, *arrays: Any, **named: Any) -> Any:
        """One result, or a tuple. PyTorch's tensors give tensors, and all else NumPy's arrays."""
        results = self._results(self._signature.ordered(arrays, named))
        return results[0] if len(results) == 1 else tuple(results)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{info.name}: {info.type}" for info in side)
            for side in (self.inputs, self.outputs)
        )
        return f"<Model ({inputs}) -> ({outputs}) on {self.device}>"

    def _results(self, values: list[Any], out: Mapping[str, Any] | None = None) -> list[Any]:
        own = self._executor
        if isinstance(own, ModuleExecutor) and own.card is not None:
            if out is not None or own.card in map(card_of, values):
                return self._on_card(own, values, out)
        elif out is not None:
            raise InputError("out: only a module on a CUDA device takes its results' tensors")
        arrays = list(map(as_array, values, self._signature.inputs))
        self._signature.check(arrays)
        with self._lock:
            results = self._executor(arrays)
        for tensor in filter(is_tensor, values):
            return [as_tensor(each, tensor.device) for each in results]
        return results

    def _on_card(
        self, executor: ModuleExecutor, values: list[Any], out: Mapping[str, Any] | None
    ) -> list[Any]:
        def borrowed(value: Any, info: TensorInfo, side: str = "input") -> CudaTensor:
            try:
                if card_of(value) != executor.card:
                    raise ValueError(f"it is not on {self.device}")
                return executor.borrow(as_capsule(value, may_copy=side == "input"))
            except (BufferError, RuntimeError, TypeError, ValueError) as error:
                raise InputError(f"{side} {info.name!r}: expected {info.type}: {error}") from None

        inputs, outputs = self._signature.inputs, self._signature.outputs
        arrays = [
            (borrowed if card_of(value) == executor.card else as_array)(value, info)
            for value, info in zip(values, inputs, strict=True)
        ]
        self._signature.check(arrays)
        if out is not None and out.keys() != {info.name for info in outputs}:
            raise InputError(f"out: give {', '.join(repr(info.name) for info in outputs)}")
        given = [borrowed(out[info.name], info, "out") for info in outputs] if out else []
        if given:
            Signature(outputs, ()).check(given, "out")
            _check_apart(given, [each for each in arrays if isinstance(each, CudaTensor)])
        with self._lock:
            results = executor.on_card(arrays, given)
        for result, own, info in zip(results, given, outputs, strict=False):
            if result.shape != own.shape:
                raise InputError(f"out {info.name!r}: the result has the shape {result.shape}")
        if out:
            return [out[info.name] for info in outputs]
        is_torch = any(map(is_tensor, values))
        return list(map(sys.modules["torch"].from_dlpack, results)) if is_torch else results


def _check_apart(results: Sequence[CudaTensor], inputs: Sequence[CudaTensor]) -> None:
    for place, result in enumerate(results):
        for other in (each.memory for each in (*inputs, *results[:place])):
            if max(other.start, result.memory.start) < min(other.stop, result.memory.stop):
                raise InputError("out: a tensor shares its memory with an input or another result")
