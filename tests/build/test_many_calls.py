"""Nothing may pile up in a module: a fence that grows makes each call slower than the last."""

import ctypes
import gc

import numpy as np
import onnx
import pytest

from tests.graph.sketch import Sketch
from tuner_service import compile_model

LIBC = ctypes.CDLL(None)
CALLS = 1000

pytestmark = pytest.mark.skipif(not hasattr(LIBC, "mallinfo2"), reason="it needs glibc's counts")


class Counts(ctypes.Structure):
    _fields_ = (("before", ctypes.c_size_t * 7), ("used", ctypes.c_size_t))
    _fields_ += (("after", ctypes.c_size_t * 2),)


def heap_after(calls, model, *arguments):
    for _ in range(calls):
        model(*arguments)
    gc.collect()
    LIBC.mallinfo2.restype = Counts
    return LIBC.mallinfo2().used


def layers(s):
    y = s("GlobalAveragePool", s("Relu", s.conv(s.input(1, 3, 8, 8), 16, 1)))
    return y, s.random(1, 3, 8, 8)


def loop(s):
    weights = s.random(1, 2, 3), s.random(1, 2, 2)
    return s("RNN", s.input(3, 1, 3), *weights, hidden_size=2), s.random(3, 1, 3)


@pytest.mark.parametrize(("draw", "uri"), [(layers, "local-task"), (loop, "local-sync")])
def test_calls_leave_nothing_behind(tmp_path, draw, uri):
    y, x = draw(s := Sketch())
    onnx.save(s.model(y), path := tmp_path / "m.onnx")
    model = compile_model(path, device=uri, accept="predicted").load()
    first, used = model(x), [heap_after(CALLS, model, x) for _ in range(3)]
    # The least of two, since any thread of the suite may allocate meanwhile.
    assert min(np.diff(used)) < 16 * CALLS
    np.testing.assert_array_equal(model(x), first)
