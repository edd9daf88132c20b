import errno
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tuner_service import load
from tuner_service.process.waking import without_preempting

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the policies are Linux's")

X, MASK = np.ones((4096, 16), np.float32), np.ones(4096, np.uint8)


@pytest.fixture(scope="module")
def model(scorer):
    return load(scorer / "model.vmfb", "local-task")


def on_a_thread(policy, work):
    """So that the suite's own policy neither matters nor changes."""

    def run():
        os.sched_setscheduler(0, policy, os.sched_param(0))
        work()
        return os.sched_getscheduler(0)

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(run).result()


def test_a_caller_waits_for_the_workers_without_preempting_them(model):
    seen = threading.Event()

    def watch(caller, deadline):
        while not seen.wait(1e-4) and time.monotonic() < deadline:
            if os.sched_getscheduler(caller) == os.SCHED_BATCH:
                seen.set()

    def call():
        arguments = threading.get_native_id(), time.monotonic() + 60
        watcher = threading.Thread(target=watch, args=arguments)
        watcher.start()
        while watcher.is_alive():
            model(X, MASK)

    assert on_a_thread(os.SCHED_OTHER, call) == os.SCHED_OTHER
    assert seen.is_set()


@pytest.mark.parametrize("name", ["SCHED_BATCH", "SCHED_IDLE"])
def test_a_policy_that_the_user_chose_stays(model, name):
    policy = getattr(os, name)
    assert on_a_thread(policy, lambda: model(X, MASK)) == policy


def test_a_failed_call_restores_the_policy():
    def fail():
        with pytest.raises(KeyboardInterrupt), without_preempting():
            raise KeyboardInterrupt

    assert on_a_thread(os.SCHED_OTHER, fail) == os.SCHED_OTHER


def test_a_model_runs_where_the_policy_is_refused(model, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "sched_setscheduler", refuse)
    np.testing.assert_array_equal(model(X, MASK)[0], np.tile([7.5, 7.75, 8, 8.25], (4096, 1)))
