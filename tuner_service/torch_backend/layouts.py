"""Tensors of any strides, as the dense ones in memory order that a compiled graph deals in."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class Layout:
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    dynamic: tuple[int, ...] = ()
    """The axes that an export leaves open."""

    @classmethod
    def of(cls, tensor: Tensor, dynamic: Iterable[int] = ()) -> Self:
        return cls(
            tuple(tensor.shape), tensor.stride(), tensor.dtype, tensor.device, tuple(dynamic)
        )

    @cached_property
    def order(self) -> list[int]:
        """The axes, outermost first. Those of one element, or expanded from one, stay in place."""
        axes = list(range(len(self.shape)))
        long = [axis for axis in axes if self.shape[axis] > 1 and self.strides[axis]]
        for place, axis in zip(long, sorted(long, key=lambda a: -self.strides[a]), strict=True):
            axes[place] = axis
        return axes

    @cached_property
    def is_permuted(self) -> bool:
        return self.order != sorted(self.order)

    @cached_property
    def form(self) -> tuple[object, ...]:
        """All that an export depends on."""
        sizes = [None if axis in self.dynamic else size for axis, size in enumerate(self.shape)]
        return sizes, self.order, self.dtype, self.device

    @cached_property
    def packing(self) -> list[list[int]]:
        """All that `packed` depends on: the order, and the axes that are expanded."""
        steps = enumerate(zip(self.shape, self.strides, strict=True))
        return [self.order, [axis for axis, (size, stride) in steps if size > 1 and not stride]]

    def is_like(self, other: Self) -> bool:
        """The stride of an axis of one element says nothing."""
        steps = zip(self.shape, self.strides, other.strides, strict=False)
        same = (self.shape, self.dtype) == (other.shape, other.dtype)
        return same and all(size < 2 or ours == theirs for size, ours, theirs in steps)

    def in_memory_order(self, tensor: Tensor) -> Tensor:
        return tensor.permute(self.order) if self.is_permuted else tensor

    def in_own_order(self, tensor: Tensor) -> Tensor:
        inverse = list(map(self.order.index, range(len(self.order))))
        return tensor.permute(inverse) if self.is_permuted else tensor

    def dense(self) -> Tensor:
        """An example in memory order, without values."""
        return torch.empty(
            [self.shape[axis] for axis in self.order], dtype=self.dtype, device=self.device
        )

    def randomized(self, tensor: Tensor) -> Tensor:
        """Other floats. Whole numbers may be indices, and stay."""
        if not tensor.is_floating_point():
            return tensor
        generator = torch.Generator(self.device).manual_seed(0)
        return self.in_own_order(self.dense().normal_(generator=generator))

    def packed(self, tensor: Tensor) -> Tensor:
        """In memory order, with one element of each expanded axis."""
        for axis in self.packing[1]:
            tensor = tensor.narrow(axis, 0, 1)
        return self.in_memory_order(tensor)

    def holding(self, values: Tensor) -> Tensor:
        """A tensor of this layout. Only in PyTorch's own memory can it be resized."""
        result = torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=self.device)
        self.packed(result).copy_(self.packed(values))
        return result
