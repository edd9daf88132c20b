"""ONNX models."""

from ..collector import Collector
from ..format import Format
from ..source import Source


def _read(source: Source, collector: Collector) -> None:
    from . import model  # Importing onnx takes longer than reading most sources.

    model.read(source.readall(), source.dims, collector)


FORMAT = Format("an ONNX model", lambda source: not source.encoding, _read, native=True)
