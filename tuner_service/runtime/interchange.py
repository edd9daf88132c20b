"""Other libraries' tensors as NumPy's arrays, and back. In the host's memory nothing is copied."""

import sys
from typing import Any

import ml_dtypes
import numpy as np

from tuner_service.errors import InputError
from tuner_service.problem.reference import Array

from .signature import TensorInfo

_BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
"""NumPy's DLPack lacks it, so it passes as its bits."""


def is_tensor(value: object) -> bool:
    """PyTorch's. Whoever has one has imported it."""
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def as_array(value: Any, info: TensorInfo) -> Array:
    if type(value) is np.ndarray:
        return value
    try:
        if is_tensor(value):
            return _from_torch(value)
        if isinstance(value, np.ndarray | np.generic):
            return np.asarray(value)
        if hasattr(value, "__dlpack__"):
            return np.from_dlpack(value)
        # Python's numbers have no width, so they take the input's.
        array = np.asarray(value)
        if not array.size or array.dtype.kind in ("biu" if info.dtype.kind in "biu" else "biuf"):
            return np.asarray(value, info.dtype)
        return array
    except (BufferError, OverflowError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"input {info.name!r}: expected {info.type}: {error}") from None


def as_capsule(value: Any, *, may_copy: bool) -> object:
    """Of a tensor on a card. With `may_copy`, PyTorch makes it dense there if it is not."""
    if not is_tensor(value):
        return value.__dlpack__(stream=-1)
    dense = value.detach().resolve_neg().contiguous() if may_copy else value.detach()
    return sys.modules["torch"].utils.dlpack.to_dlpack(dense)


def as_tensor(array: Array, device: Any) -> Any:
    torch = sys.modules["torch"]
    if array.dtype == _BFLOAT16:
        return as_tensor(array.view(np.int16), device).view(torch.bfloat16)
    tensor = torch.from_numpy(array)
    return tensor if tensor.device == device else tensor.to(device)


def _from_torch(tensor: Any) -> Array:
    """Through DLPack, since `numpy()` would leave the tensor unable to be resized."""
    torch = sys.modules["torch"]
    if tensor.requires_grad or not tensor.is_cpu or tensor.is_neg():
        tensor = tensor.detach().cpu().resolve_neg()
    if tensor.dtype == torch.bfloat16:
        bits: Array = np.from_dlpack(tensor.view(torch.int16)).view(_BFLOAT16)
        return bits
    return np.from_dlpack(tensor)
