import math

import numpy as np
import pytest

from tests.support import conv
from tuner_service.backends import build, make_target
from tuner_service.backends.devices import select
from tuner_service.compiler.emit import emit
from tuner_service.errors import InputError
from tuner_service.records import DEFAULT, Timing
from tuner_service.runner import timing
from tuner_service.runner.cases import make_case
from tuner_service.runner.runner import Runner
from tuner_service.runner.trials import run_trial


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16", "i8"])
@pytest.mark.parametrize("real", [False, True])
def test_one_wrong_or_unwritten_element_is_caught(dtype, real):
    case = make_case(conv(dtype=dtype), real=real)
    assert case.mismatch(case.expected) is None
    for value in case.expected[0, 3, 4, 5] + 1, case.poison[0, 3, 4, 5]:
        got = case.expected.copy()
        got[0, 3, 4, 5] = value
        assert case.mismatch(got).startswith("1 of 1,600 elements are wrong; at [0, 3, 4, 5]")


def test_real_values_catch_a_loss_of_precision():
    case = make_case(conv(), real=True)
    assert case.mismatch(case.expected.astype(np.float16).astype(np.float32))


def test_a_module_that_is_no_module_costs_one_trial(tmp_path):
    module = build(emit(conv(), into_buffer=True), make_target("cpu"), DEFAULT)
    broken = type(module)(DEFAULT, b"not a module", "", 0)
    runner = Runner("local-sync", 1, conv(), tmp_path)
    try:
        trials = [run_trial(runner, each, math.inf, 60) for each in (broken, module)]
    finally:
        runner.close()
    assert [trial.status for trial in trials] == ["crash", "measured"]


def test_a_gain_within_the_noise_is_no_win():
    default = Timing(100, 10, 20)
    assert timing.beats(Timing(80, 10, 20), default)
    assert not timing.beats(Timing(94, 10, 20), default)
    assert not timing.beats(Timing(99, 0, 20), Timing(100, 0, 20))


def test_a_race_takes_turns():
    order = []

    def timer(name, seconds):
        return lambda calls: order.append(name) or seconds

    timings = timing.race([timer("a", 0.1), timer("b", 0.2)], seconds=0)
    assert "".join(order) == "ab" + "ab" + "ba" + "ab" + "ba" + "ab"
    assert [each.median_us for each in timings] == pytest.approx([1e5, 2e5])


def test_a_clear_loser_is_dropped_early():
    assert timing.time_trial(lambda calls: 0.002, 0.002, best_s=0.001).samples == 2
    assert timing.time_trial(lambda calls: 0.001, 0.001, best_s=0.001).samples == 9


@pytest.mark.parametrize(("uri", "cause"), [("tpu", "unknown driver"), ("local-sync://7", "no ")])
def test_an_unknown_device_is_named(uri, cause):
    with pytest.raises(InputError, match=f"device: .*{cause}"):
        select(uri)
