"""Runs PTX as it stands, not the machine code that a driver would make of it."""

# Importing these fills the table of instructions.
from . import arithmetic, bits, control, moves, transfers, warp  # noqa: F401
from .module import load_module

__all__ = ["load_module"]
