import os
import random
import subprocess
import sys
from itertools import count

import numpy as np
import pytest

from tests.support import conv
from tuner_service.backends.devices import attach
from tuner_service.records import DEFAULT
from tuner_service.runtime import caches
from tuner_service.runtime.bench import Bench
from tuner_service.runtime.estimate import Series, beats, is_settled
from tuner_service.runtime.machine import Machine
from tuner_service.runtime.stopwatch import Sample, on_the_wall, on_this_thread
from tuner_service.runtime.timing import Contestant, Ration, Trials, race
from tuner_service.tuning.toolchain import Compiler


def series(*seconds, disturbed=False):
    return Series(1, [Sample(each, disturbed) for each in seconds])


def steady(seconds, repeat=1, log=None):
    def sampler(calls):
        if log is not None:
            log.append((seconds, calls))
        return Sample(seconds)

    return Contestant(sampler, repeat, seconds)


@pytest.mark.parametrize("seed", range(5))
def test_one_sided_noise_moves_neither_the_time_nor_the_verdict(seed):
    rng = random.Random(seed)

    def noisy(seconds):
        return series(*(seconds + (rng.random() < 0.7) * rng.expovariate(0.01) for _ in range(120)))

    default, winner = noisy(98), noisy(1)
    assert default.timing().median_us / winner.timing().median_us == pytest.approx(98)
    assert beats(default, winner)
    assert is_settled(default, winner)


def test_a_gain_must_show_in_every_stretch_of_the_race():
    default = series(100, 100, 100)
    assert beats(default, series(80, 90, 97))
    assert not beats(default, series(80, 80, 100))
    assert not beats(default, series(99, 99, 99))


def test_a_speedup_that_wanders_is_not_settled_and_a_tie_or_a_loss_is():
    default = series(100, 100, 100)
    assert not is_settled(default, series(10, 12, 12))
    assert is_settled(default, series(10, 30, 10))
    assert not is_settled(default, series(80, 80, 100))
    assert is_settled(default, series(10, 10.5, 10.9))
    assert is_settled(default, series(97, 100, 103))
    assert is_settled(default, series(120, 300, 150))


def test_samples_of_a_descheduled_runner_settle_nothing():
    assert not is_settled(series(100, 100, 100, disturbed=True), series(10, 10, 10))


def test_a_race_takes_turns():
    log = []
    results = race([steady(0.1, log=log), steady(0.2, log=log)], least_s=0)
    assert "".join("ab"[seconds > 0.1] for seconds, _ in log) == "ab" + ("ab" + "ba") * 3
    assert [each.timing().median_us for each in results] == pytest.approx([1e5, 2e5])


def test_a_race_outlasts_the_calls_that_find_a_rivals_data_in_the_caches():
    since_rival = [0]

    def warming(calls):
        since_rival[0] += calls
        return Sample(0.003 if since_rival[0] > 4 else 0.004)

    def rival(_):
        since_rival[0] = 0
        return Sample(0.2)

    assert race([Contestant(rival), Contestant(warming)], 0)[1].seconds == 0.003


@pytest.mark.parametrize("is_planned", [False, True])
def test_a_race_allocates_the_result_where_a_users_build_does(tmp_path, monkeypatch, is_planned):
    def allocate(machine, size, real=Machine.allocate):
        sizes.append(size)
        return real(machine, size)

    monkeypatch.setattr(Machine, "allocate", allocate)
    sizes, problem = [], conv(constant_filter=is_planned)
    module = Compiler(problem, attach("local-sync").target).build(DEFAULT, repeat=1)
    (bench := Bench("local-sync", None, tmp_path)).prepare(problem, real=False)
    bench.race(problem, [module], 0, 0, None)
    assert set(sizes) == (set() if is_planned else {problem.operands[2].bytes})


def test_a_race_goes_on_until_it_is_decided():
    busy = count()
    at_first_disturbed = Contestant(lambda _: Sample(0.06, next(busy) < 30))
    assert is_settled(*race([steady(0.2), at_first_disturbed], 0, most_s=5))
    assert next(busy) > 90
    always_disturbed = Contestant(lambda _: Sample(0.06, True))
    assert not is_settled(*race([steady(0.2), always_disturbed], 0, most_s=0.05))


def test_a_sample_is_sized_by_the_whole_call_and_not_by_one_repeat():
    log = []
    timing = Trials().time(steady(0.002, repeat=100, log=log), Sample(0.002), best_s=1)
    assert {calls for _, calls in log} == {1}
    assert timing.median_us == pytest.approx(20)


def test_a_clear_loser_is_dropped_early():
    assert Trials().time(steady(0.002), Sample(0.002), best_s=0.001).samples == 2
    assert Trials().time(steady(0.001), Sample(0.001), best_s=0.001).samples == 9


def test_the_control_takes_a_slow_spell_out_of_a_trial():
    trials, host = Trials(), {"slowdown": 1}

    def timed(seconds, best_s):
        contestant = Contestant(lambda _: Sample(seconds * host["slowdown"]))
        return trials.time(contestant, contestant.call(), best_s).median_us

    assert timed(0.002, 1) == pytest.approx(2000)
    host["slowdown"] = 3
    assert timed(0.001, 0.002) == pytest.approx(1000)
    host["slowdown"] = 1
    assert timed(0.0012, 0.001) == pytest.approx(1200)


def test_a_wait_that_only_the_control_had_scales_nothing():
    trials, theirs = Trials(), [Sample(0.002)]
    trials.time(Contestant(lambda _: theirs[0]), theirs[0], 1)
    theirs[0] = Sample(0.005, disturbed=True)
    assert trials.time(steady(0.002), Sample(0.002), 0.002).median_us == pytest.approx(2000)


def test_sharing_a_core_is_noticed_or_left_out():
    def work():
        return sum(range(3_000_000))

    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    spin = "import time\nprint(flush=True)\nend = time.time() + 30\nwhile time.time() < end: pass"
    command = [sys.executable, "-c", spin]
    rivals = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(3)]
    try:
        for rival in rivals:
            rival.stdout.readline()
        wall, own = on_the_wall(work)(3), on_this_thread(work)(3)
    finally:
        os.sched_setaffinity(0, allowed)
        for rival in rivals:
            rival.kill()
            rival.communicate()
    assert (wall.disturbed, own.disturbed) == (True, False)
    assert own.seconds < wall.seconds


@pytest.mark.parametrize(
    ("known_s", "allowed", "made", "settled"),
    [(1, 0, 0, False), (1, 2, 1, True), (2, 1, 1, False), (2, 2, 2, True)],
)
def test_a_slow_baseline_is_called_only_until_its_time_is_confirmed(
    known_s, allowed, made, settled
):
    calls = []
    field = [steady(1, log=calls), steady(0.01)]
    default, winner = race(field, 0, ration=Ration(known_s, allowed))
    assert (len(calls), beats(default, winner), is_settled(default, winner)) == (
        made,
        True,
        settled,
    )
    assert default.seconds == 1


def test_a_race_on_a_crowded_host_is_not_settled_however_well_it_agrees():
    def waiting(seconds, share):
        return Series(samples=[Sample(seconds, waited_s=share * seconds)] * 9)

    assert is_settled(waiting(10, 0.1), waiting(1, 0.1))
    assert not is_settled(waiting(10, 2), waiting(1, 0))


def test_a_cold_sample_evicts_then_warms_all_but_the_filter(monkeypatch):
    def step(name, seconds=0.001):
        return lambda calls=1: steps.append((name, calls)) or Sample(seconds)

    steps = []
    monkeypatch.setattr(caches, "_other_weights", lambda: step("evict")() and np.ones(1))
    Contestant(caches.with_cold_filter(step("own"), step("twin")), call_s=1e-6, cold=True).sample()
    assert steps == [("evict", 1), ("twin", 1), ("own", 1)]
