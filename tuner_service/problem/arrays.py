"""Element types as NumPy has them."""

from typing import Any

import numpy as np
from ml_dtypes import bfloat16

_KINDS: dict[str, Any] = {"f32": "f4", "f16": "f2", "bf16": bfloat16, "i1": "?", "u8": "u1"}
_KINDS |= {f"i{8 * size}": f"i{size}" for size in (1, 2, 4, 8)}
DTYPES: dict[str, np.dtype[Any]] = {name: np.dtype(kind) for name, kind in _KINDS.items()}
"""Those that a module's tensors may have. IREE would compute f64 in f32."""
