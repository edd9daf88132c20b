"""Tensors that stay on an NVIDIA card, passed to and from other libraries by DLPack."""

import ctypes
import sys
from dataclasses import dataclass
from functools import cache
from math import prod
from typing import Any

import numpy as np

from tuner_service.errors import TunerError

CUDA = 2
"""DLPack's device type."""
_CAPTURING = range(900, 910)
"""The driver's errors about stream capture."""
_NO_CAPTURE = "a call cannot be captured into a CUDA graph, since IREE runs it on its own stream"
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@dataclass(frozen=True)
class CudaTensor:
    """Dense, in row-major order. It keeps its memory alive."""

    device: Any
    ordinal: int
    view: Any
    """IREE's, with an element type that has its sign."""
    dtype: np.dtype[Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.view.shape)

    @property
    def memory(self) -> range:
        capsule = self.__dlpack__()
        start = ctypes.c_void_p.from_address(_capsule_pointer(capsule, b"dltensor")).value or 0
        return range(start, start + prod(self.shape) * self.dtype.itemsize)

    def __dlpack__(self, **_: object) -> object:
        """No stream need wait: a call returns when the card has finished."""
        return self.device.create_dlpack_capsule(self.view, CUDA, self.ordinal)

    def __dlpack_device__(self) -> tuple[int, int]:
        return CUDA, self.ordinal


def card_of(value: Any) -> int | None:
    """The ordinal of the card that holds it, if one does."""
    if getattr(value, "is_cuda", True) is False or not hasattr(value, "__dlpack_device__"):
        return None  # PyTorch's answer would be an error for some other devices.
    kind, ordinal = value.__dlpack_device__()
    return int(ordinal) if kind == CUDA else None


def wait_for_card(ordinal: int) -> None:
    """For all streams, so also for one that still reads an earlier result's memory."""
    torch = sys.modules.get("torch")
    # Asked first, since the wait itself would spoil PyTorch's capture.
    if torch and torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        raise TunerError(_NO_CAPTURE)
    driver, context = _primary_context(ordinal)
    driver.cuCtxPushCurrent_v2(context)
    status = driver.cuCtxSynchronize()
    driver.cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_void_p()))
    if status:
        raise TunerError(
            _NO_CAPTURE if status in _CAPTURING else f"the card has CUDA error {status}"
        )


@cache
def _primary_context(ordinal: int) -> tuple[ctypes.CDLL, ctypes.c_void_p]:
    """IREE and PyTorch share it."""
    driver, device, context = ctypes.CDLL("libcuda.so"), ctypes.c_int(), ctypes.c_void_p()
    status = driver.cuDeviceGet(ctypes.byref(device), ordinal)
    if status or driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), device):
        raise TunerError(f"cuda://{ordinal} has no context")
    return driver, context
