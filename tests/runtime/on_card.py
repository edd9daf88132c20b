"""Calls a loaded model with device pointers in DLPack capsules. It runs in a child."""

import ctypes
import os
import sys

import numpy as np

from tests.emulator import allocations
from tuner_service import load
from tuner_service.errors import TunerError

_DRIVER = ctypes.CDLL("libcuda.so")
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Tensor:
    """Another library's. Its capsule is NumPy's, pointed at the card's memory."""

    def __init__(self, array, shift=0):
        self.array, pointer = np.ascontiguousarray(array), ctypes.c_void_p()
        assert not _DRIVER.cuMemAlloc(ctypes.byref(pointer), ctypes.c_size_t(array.nbytes + shift))
        self.address = pointer.value + shift
        _copy(self.address, self.array.ctypes.data, array.nbytes)

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream=None):
        head = _pointer(capsule := self.array.__dlpack__(), b"dltensor")
        ctypes.c_void_p.from_address(head).value = self.address
        ctypes.c_int.from_address(head + 8).value = 2
        return capsule


def _copy(target, source, size):
    addresses = map(ctypes.c_void_p, (target, source))
    assert not _DRIVER.cuMemcpyAsync(*addresses, ctypes.c_size_t(size), None)


def read(tensor, shape):
    capsule, values = tensor.__dlpack__(), np.empty(shape, np.float32)
    address = ctypes.c_void_p.from_address(_pointer(capsule, b"dltensor")).value
    _copy(values.ctypes.data, address, values.nbytes)
    return values


def refusal(call):
    try:
        call()
    except TunerError as error:
        return str(error)
    return ""


def calls(path, x, log):
    model = load(path)
    expected, (name,) = model(x), (info.name for info in model.outputs)
    context = ctypes.c_void_p()
    assert not _DRIVER.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    assert not _DRIVER.cuCtxPushCurrent_v2(context)
    given, shifted = Tensor(x), Tensor(x, shift=4)
    out, odd = (Tensor(np.zeros_like(expected), shift) for shift in (0, 4))
    small, holders = Tensor(expected[..., 1:]), sys.getrefcount(given.array)
    first, second, before = model(given), model(shifted), len(allocations(log))
    model.run({"x0": given}, out={name: out})
    found = {"allocated": allocations(log)[before:], "held": sys.getrefcount(given.array) - holders}
    model.run({"x0": x}, out={name: odd})
    found["results"] = [read(each, expected.shape) for each in (first, second, out, odd)]
    found["device"] = first.__dlpack_device__()
    found["small"] = refusal(lambda: model.run({"x0": given}, out={name: small}))
    found["type"] = refusal(lambda: model(Tensor(x.astype(np.float16))))
    # The tensors that were given last are not written again.
    model(Tensor(-x))
    found["results"].append(read(out, expected.shape))
    os.environ["EMULATOR_CAPTURING"] = "1"
    return found | {"expected": expected, "captured": refusal(lambda: model(given))}
