"""Tells whether tensors that were compiled in as constants still hold those values.

A version counter misses a write through `.data`, and reading every weight on every call costs a
good part of the call. So a storage is marked copy-on-write, and any write clears that mark.
PyTorch has no public means to do so.
"""

from collections.abc import Sequence
from contextlib import closing

import torch
from torch import Tensor

from .mapped import Mapped, Memory, joined

_STAMP, _MAPPED = "_tuner_stamp", "_tuner_mapped"
_SAME_BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class Weights:
    def __init__(self, tensors: Sequence[Tensor]) -> None:
        with closing(Memory()) as memory:
            self._stamps = [_stamp(each, memory) for each in tensors]
            marks = {at: _mark(each) for at, each in enumerate(tensors) if self._stamps[at]}
            self._marks = {at: mark for at, mark in marks.items() if mark}
            """By place, of those that are mapped."""
            spans = joined(part for part, *_ in self._marks.values())
            self._versions = {span: memory.version(span) for span in spans}
        with torch.inference_mode(False):
            self.values = [each.detach().clone() for each in tensors]

    def match(self, tensors: Sequence[Tensor]) -> bool:
        """Their shapes, strides and types must be those of `values`."""
        with closing(Memory()) as memory:
            versions = self._versions.items()
            unwritten = all(v is not None and v == memory.version(span) for span, v in versions)
            marks = self._marks if unwritten else {}
            for place, tensor in enumerate(tensors):
                if place in marks and marks[place] == _mark(tensor):
                    continue
                stamp = _stamp(tensor, memory)
                if stamp is None or stamp != self._stamps[place]:
                    if not same_bits(tensor, self.values[place]):
                        return False
                    self._stamps[place] = stamp
        return True


def same_bits(one: Tensor, other: Tensor) -> bool:
    bits = _SAME_BITS.get(one.element_size(), one.dtype)
    return torch.equal(one.detach().view(bits), other.detach().view(bits))


def _mark(tensor: Tensor) -> tuple[Mapped, object, int] | None:
    """Where a mapped tensor lies, once it has been stamped."""
    _, mapped, identity = getattr(tensor.untyped_storage(), _MAPPED, (None, None, None))
    return mapped and (mapped, identity, tensor.data_ptr())


def _stamp(tensor: Tensor, memory: Memory) -> tuple[object, ...] | None:
    """Equal only while nothing was written. None for memory that NumPy or a process may share."""
    storage = tensor.untyped_storage()
    if not storage.resizable():
        return None if tensor.is_cuda else _mapped_stamp(tensor, memory)
    if not (torch._C._is_cow_tensor(tensor) and hasattr(storage, _STAMP)):  # type: ignore[attr-defined]
        try:
            # With the clone dropped, the next write copies nothing.
            torch._lazy_clone(tensor.detach())
        except RuntimeError:
            return None
        # On the storage, since whoever marks it again must tell all that watch it.
        setattr(storage, _STAMP, object())
    return getattr(storage, _STAMP), int(tensor.storage_offset())


def _mapped_stamp(tensor: Tensor, memory: Memory) -> tuple[object, ...] | None:
    storage = tensor.untyped_storage()
    place = storage.data_ptr(), storage.nbytes()
    # Another file may later be mapped at this address, but not for this storage.
    if getattr(storage, _MAPPED, [None])[0] != place:
        setattr(storage, _MAPPED, (place, memory.mapped(*place), object()))
    _, mapped, identity = getattr(storage, _MAPPED)
    version = memory.version(mapped) if mapped else None
    return None if version is None else (identity, version, int(tensor.storage_offset()))
