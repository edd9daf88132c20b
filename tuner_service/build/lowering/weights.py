"""A writer whose large constants become globals of the module."""

import hashlib

import numpy as np

from tuner_service.compiler.deferred import Deferred
from tuner_service.compiler.emit.forward import ConvWriter
from tuner_service.compiler.emit.tensors import Tensor
from tuner_service.compiler.text import shaped
from tuner_service.graph.graph import Array, Value
from tuner_service.records import Target

_IN_LINE = 4
"""Elements. Larger constants stay out of the kernels, so that equal layers share theirs."""


class GraphWriter(ConvWriter):
    def __init__(self, target: Target, deferred: Deferred | None = None) -> None:
        """Without `deferred`, the module holds its weights and its kernels."""
        super().__init__()
        self.target, self._deferred = target, deferred
        self._symbols: dict[str, str] = {}
        self._globals: dict[str, None] = {}
        self._weights: dict[str, Array] = {}

    def define(self, text: str) -> None:
        """Symbols beside the functions. The same text is defined once."""
        if text not in self._symbols:
            self._symbols[text] = self._deferred.stubbed(text) if self._deferred else text

    def load(self, value: Value, most_in_line: int = _IN_LINE) -> Tensor:
        """A constant. Equal ones are stored once."""
        assert value.data is not None
        data = np.ascontiguousarray(value.data).reshape(-1).view(np.uint8)
        if not value.size:
            literal = ""
        elif value.dtype == "i1":
            literal = str(value.data.tolist()).lower()
        elif value.size <= most_in_line:
            literal = f'"0x{data.tobytes().hex()}"'
        else:
            symbol = self._global(data, shaped("tensor", value.shape, value.dtype))
            return self.tensor(f"util.global.load immutable @{symbol} :", value.shape, value.dtype)
        return self.tensor(f"arith.constant dense<{literal}> :", value.shape, value.dtype)

    def _global(self, data: Array, kind: str) -> str:
        # IREE narrows i64 on a device that lacks it, and must then see the values.
        if self._deferred and not kind.endswith("i64>"):
            stand_in = self._deferred.weight(data.data)
            symbol = "".join(filter(str.isalnum, f"{stand_in}{kind}"))
            self._globals[f"util.global private @{symbol} = {stand_in} : {kind}\n"] = None
            return symbol
        digest = hashlib.sha256(data.data).hexdigest()[:32]
        self._weights[symbol := f"weight_{digest}_{''.join(filter(str.isalnum, kind))}"] = data
        self._globals[f"util.global private @{symbol} : {kind}\n"] = None
        return symbol
