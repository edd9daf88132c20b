"""Keeps NumPy's matrix products on the calling thread.

OpenBLAS's workers spin for a while after a call, and would disturb the kernel that is timed next.
"""

import ctypes
import importlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from threading import RLock

# As NumPy's wheels name them, and as a system's OpenBLAS does.
_SYMBOLS = ("scipy_openblas_{}_num_threads64_", "openblas_{}_num_threads")
_LOCK = RLock()


@cache
def _controls() -> tuple[Callable[[], int], Callable[[int], object]]:
    """The getter and setter of the thread count. With another BLAS they do nothing."""
    # A look-up in an extension module also searches the libraries that it links.
    path = importlib.import_module("numpy.linalg._umath_linalg").__file__
    for symbol in _SYMBOLS:
        with suppress(AttributeError, OSError):
            library = ctypes.CDLL(path)
            return library[symbol.format("get")], library[symbol.format("set")]
    return lambda: 1, lambda _: None


@contextmanager
def one_thread() -> Iterator[None]:
    get_threads, set_threads = _controls()
    with _LOCK:  # The count belongs to the whole process.
        before = get_threads()
        set_threads(1)
        try:
            yield
        finally:
            set_threads(before)
