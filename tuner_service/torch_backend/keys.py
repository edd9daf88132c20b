"""A digest of all that a graph's build depends on, but for the stored winners."""

import hashlib
from collections.abc import Iterable, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from tuner_service.cache import file_digest, key_of

from .layouts import Layout

_LIBRARIES = "torch", "onnx", "onnxscript", "numpy", "iree-base-runtime"
_KNOWN_CODE = "torch", "_operator", "operator", "math", "builtins"
"""The packages whose functions a graph may call by name. Any other may change unseen."""


def graph_key(graph: GraphModule, fixed: Mapping[int, Any]) -> str | None:
    """With its weights and numbers. None if the graph's text does not say all that it computes."""
    if not all(_is_known(graph, node) for node in graph.graph.nodes):
        return None
    if not all(isinstance(each, Tensor | int | float | np.generic) for each in fixed.values()):
        return None
    constants = [getattr(graph, str(node.target)) for node in graph.graph.find_nodes(op="get_attr")]
    values = [_of_tensor(x) if isinstance(x, Tensor) else x for x in (*fixed.values(), *constants)]
    autocast = [
        (torch.is_autocast_enabled(x), torch.get_autocast_dtype(x)) for x in ("cpu", "cuda")
    ]
    calls = list(map(_callee, graph.graph.nodes))
    modes = autocast, torch.get_default_dtype()
    return key_of(
        list(map(metadata.version, _LIBRARIES)), graph.code, calls, list(fixed), values, modes
    )


def files_key(flags: Iterable[str]) -> list[str]:
    """The contents of the files that flags name, as in --flag=FILE@ENTRY and @FILE."""
    words = (word for flag in flags for word in flag.replace("@", "=").split("="))
    return [file_digest(Path(word)) for word in words if len(word) < 256 and Path(word).is_file()]


def _is_known(graph: GraphModule, node: Node) -> bool:
    if node.op == "get_attr":
        return isinstance(getattr(graph, str(node.target), None), Tensor)
    if node.op != "call_function":
        return node.op != "call_module"
    name = _callee(node)
    if name.startswith("torch._ops."):  # A user's own ops are there too.
        return name.startswith("torch._ops.aten.")
    return name.partition(".")[0] in _KNOWN_CODE


def _callee(node: Node) -> str:
    return f"{getattr(node.target, '__module__', '')}.{getattr(node.target, '__name__', '')}"


def _of_tensor(tensor: Tensor) -> tuple[Layout, str]:
    layout = Layout.of(tensor)
    values = layout.in_memory_order(tensor.detach()).contiguous().reshape(-1)
    data = values.as_strided(values.shape, (1,)).view(torch.uint8)
    return layout, hashlib.sha256(data.cpu().numpy().data).hexdigest()
