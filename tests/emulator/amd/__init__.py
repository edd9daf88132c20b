"""Runs the machine code of CDNA 3 and 4 (gfx9xx) and of RDNA 3 and 4 (gfx11xx, gfx12xx)."""

# Importing these fills the table of instructions.
from . import control, lanes, matrix, packed, scalar, transfers, vector  # noqa: F401
from .module import load_module

__all__ = ["load_module"]
