"""Writes CPU dispatches in MLIR's vector dialect. Every generator uses this one builder."""

from .kernel import Builder, Dispatches, Pointer
from .loops import Index, Type

__all__ = ["Builder", "Dispatches", "Index", "Pointer", "Type"]
