"""A network as onnxruntime.quantization leaves it: QDQ, u8 activations, i8 filters by channel."""

import logging
from pathlib import Path

import numpy as np
from onnxruntime import quantization

_SAMPLES = 4


class _Noise(quantization.CalibrationDataReader):
    def __init__(self, shape) -> None:
        self._samples = iter(np.random.default_rng(1).standard_normal((_SAMPLES, *shape), "f4"))

    def get_next(self):
        return next(({"x": sample} for sample in self._samples), None)


def quantize(path: Path, shape) -> None:
    # It advises folding batch norms first, which the export has done.
    logging.disable(logging.WARNING)
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(
        path, path, _Noise(shape), per_channel=True, activation_type=unsigned
    )
    logging.disable(logging.NOTSET)
