"""A captured graph as an ONNX model, if it is a pure function of its tensors."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import onnx
import torch
from torch import Tensor

from tuner_service.errors import InputError

from .weights import same_bits

FUNCTION = "main_graph"
"""As PyTorch's exporter calls it."""


class Frozen(torch.nn.Module):
    """The graph with its weights and scalars bound. `forward` gives only the tensors."""

    def __init__(self, graph: Callable[..., Any], fixed: Mapping[int, Any]) -> None:
        super().__init__()
        self._graph, self._places = [graph], sorted(fixed)
        for place, value in fixed.items():
            if isinstance(value, Tensor):
                self.register_buffer(f"fixed{place}", value)
            else:
                setattr(self, f"fixed{place}", value)

    def results(self, *inputs: Tensor) -> list[Any]:
        arguments = list(inputs)
        for place in self._places:
            arguments.insert(place, getattr(self, f"fixed{place}"))
        return list(self._graph[0](*arguments))

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(each for each in self.results(*inputs) if isinstance(each, Tensor))


def tried(frozen: Frozen, inputs: Sequence[Tensor]) -> list[Any]:
    """PyTorch's own results. Nothing of the caller's is changed."""
    given = [*(each.clone() for each in inputs), *frozen.buffers()]
    before = [each.clone() for each in given]
    modes = torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")
    with torch.random.fork_rng(devices=[]), torch.set_grad_enabled(modes[0]):
        state = torch.get_rng_state()
        results = frozen.results(*given[: len(inputs)])
        if not torch.equal(state, torch.get_rng_state()):
            raise InputError("it draws random numbers; call model.eval() for inference")
        if modes != (torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")):
            torch.set_autocast_enabled("cpu", modes[1])
            raise InputError("it leaves grad mode or autocast changed")
    if not all(map(same_bits, given, before)):
        raise InputError("it changes an argument or a weight; call model.eval() for inference")
    memory = {each.untyped_storage()._cdata for each in given}
    for tensor in (each for each in results if isinstance(each, Tensor)):
        if tensor.untyped_storage()._cdata in memory:
            raise InputError("a result shares its memory with an argument or another result")
        memory.add(tensor.untyped_storage()._cdata)
    return results


def export(frozen: Frozen, inputs: Sequence[Tensor], path: Path) -> list[int]:
    """Returns the places of the inputs that the model takes: it drops those that it never reads."""
    names = [f"input{place}" for place in range(len(inputs))]
    # When it fails, the exporter prints the whole graph, whatever it is told.
    with warnings.catch_warnings(), patch.object(torch._C, "_jit_onnx_log"):
        warnings.simplefilter("ignore")
        copies = tuple(each.clone() for each in inputs)
        # The newer exporter needs a package that PyTorch does not install.
        torch.onnx.export(frozen, copies, path, input_names=names, dynamo=False)
    taken = onnx.load(path, load_external_data=False).graph.input
    return [names.index(each.name) for each in taken]
