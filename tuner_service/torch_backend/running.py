"""A compiled graph, called with PyTorch's tensors. On the CPU they are not copied."""

import threading
from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from tuner_service.errors import InputError
from tuner_service.runner.drivers import Found
from tuner_service.runner.machine import Machine

from .exporting import FUNCTION

_ALIGNMENT = 64
"""What IREE's kernels assume of an argument."""
_TOLERANCES = {torch.float16: 16 * 2.0**-10, torch.bfloat16: 16 * 2.0**-7}
_TOLERANCE = 1e-3
_COPIED_TYPES = {
    torch.float32: "f32",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.int32: "i32",
    torch.int64: "i64",
}
_machine = cache(Machine)


class Built:
    def __init__(self, found: Found, module: bytes, taken: Sequence[int]) -> None:
        self._machine, self._on_host = _machine(found.uri, found.threads), found.threads is not None
        self._program, self._taken = self._machine.load(module, FUNCTION), taken
        self._lock = threading.Lock()
        self._types: list[torch.dtype] = []
        self._borrowed: list[bool] = []

    def check(self, inputs: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
        """Comes before any other call."""
        self._types, self._borrowed = [each.dtype for each in expected], [False] * len(expected)
        inputs = [each.contiguous().clone() for each in inputs]
        results, again = self(inputs), self(inputs)
        places = [each.data_ptr() for each in results]
        # Such a result lies in a constant, an input or another result, which a write would spoil.
        self._borrowed = [
            place == other.data_ptr() or places.count(place) > 1
            for place, other in zip(places, again, strict=True)
        ]
        types = {each.dtype for each in (*inputs, *expected)}
        limit = max(_TOLERANCES.get(dtype, _TOLERANCE) for dtype in types)
        for got, right in zip(results, expected, strict=True):
            scale = right.double().nan_to_num(0, 0, 0).abs().max().item() if right.numel() else 0
            room = limit * scale * right.is_floating_point()
            if got.shape != right.shape or not torch.allclose(got, right, 0, room, equal_nan=True):
                raise InputError("the compiled graph's results differ from PyTorch's")

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        given = [self._given(inputs[place].detach()) for place in self._taken]
        with self._lock:
            self._program.bind(given)
            views = self._program.call()
            self._program.bind([])
        results = map(self._result, views, self._types)
        return [x.clone() if copy else x for x, copy in zip(results, self._borrowed, strict=True)]

    def _given(self, tensor: Tensor) -> object:
        if not self._on_host:
            values = tensor.float() if tensor.is_floating_point() else tensor
            return self._machine.upload(values.numpy(), _COPIED_TYPES[tensor.dtype])
        tensor = tensor.contiguous()
        return self._machine.borrow(
            (tensor.clone() if tensor.data_ptr() % _ALIGNMENT else tensor).__dlpack__()
        )

    def _result(self, view: object, dtype: torch.dtype) -> Tensor:
        if not self._on_host:
            return torch.from_numpy(self._machine.download(view)).to(dtype)
        return from_dlpack(self._machine.lend(view)).to(dtype)
