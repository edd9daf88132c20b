import numpy as np
import pytest

from tuner_service.search.blas import _controls, one_thread


def test_the_thread_pool_is_off_inside_and_back_after():
    if "openblas" not in np.show_config("dicts")["Build Dependencies"]["blas"]["name"]:
        pytest.skip("NumPy is not built on OpenBLAS")
    get_threads, set_threads = _controls()
    before = get_threads()
    set_threads(2)
    with one_thread():
        inside = get_threads()
    after = get_threads()
    set_threads(before)
    assert (inside, after) == (1, 2)
