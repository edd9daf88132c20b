"""Many problems on one budget."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.compiler.entries import definitions, with_definitions
from tests.support import conv
from tuner_service.backends import make_space
from tuner_service.backends.devices import attach
from tuner_service.records import DEFAULT, Module, Options, Trial
from tuner_service.tuning.sweep import Task, sweep
from tuner_service.tuning.sweep.builds import grouped, start_builds
from tuner_service.tuning.sweep.gains import Standing, next_trials
from tuner_service.tuning.sweep.layer import Layer, Order
from tuner_service.tuning.workshop import open_workshop

PLANNED = {"input_layout": "NHWC", "output_layout": "NHWC", "constant_filter": True}
# IREE's default is slow at these, so any candidate beats it beyond all noise.
LAYERS = [conv(**PLANNED, in_channels=16, out_channels=32, input_size=n) for n in (24, 20, 16, 12)]


@pytest.fixture(scope="module")
def cpu():
    return attach("local-sync")


def test_each_layer_gets_a_checked_winner_and_a_failure_stays_its_own(cpu):
    huge = conv(batch=2**15, in_channels=1, out_channels=1, input_size=1024)
    trials = {problem: [] for problem in (*LAYERS[:2], huge)}
    tasks = [Task(c, Options(max_trials=2), on_trial=seen.append) for c, seen in trials.items()]
    *winners, failure = sweep(tasks, cpu, 3600)
    assert "GiB of memory" in str(failure)
    for winner, (default, *others) in zip(winners, trials.values(), strict=False):
        assert (default.knobs, [t.status for t in others]) == (DEFAULT.knobs, ["measured"] * 2)
        assert (winner.status, winner.speedup > 2) == ("tuned", True)
        assert winner.candidate.knobs in [trial.knobs for trial in others]
        assert 0 < winner.evidence.max_error < 1e-4
    assert winners[1].default_config == make_space(LAYERS[1], cpu.target).default_config


def test_too_small_a_budget_reaches_only_the_heaviest(cpu):
    tasks = [Task(LAYERS[0], Options()), Task(LAYERS[3], Options(), count=5)]
    missed, winner = sweep(tasks, cpu, 0.1)
    assert (missed, winner.status) == (None, "tuned")


def test_a_bad_candidate_costs_those_in_its_module_nothing(cpu):
    def first(problem):
        space = make_space(problem, cpu.target)
        return space.candidate(space.points[0])

    candidates = list(map(first, LAYERS))
    (entry,) = candidates[0].entries
    unknown_op = with_definitions(entry, definitions(entry).replace("vector.fma", "vector.none"))
    candidates[0] = replace(candidates[0], entries=(unknown_op,))
    candidates[3] = first(replace(LAYERS[3], out_channels=16))
    with open_workshop(cpu, lambda: False) as shop:
        shop.compilers = 1
        layers = [Layer(Task(problem, Options()), shop) for problem in LAYERS]
        orders = list(map(Order, layers, candidates))
        (building,) = start_builds(shop, orders)
        broken, shared, alone, foreign = map(building.result().get, orders)
        assert all(isinstance(each, Trial) for each in (broken, foreign))
        assert isinstance(alone, Module)
        assert (foreign.status, shared.is_shared) == ("not_applied", True)
        trial, timed = layers[1].session.trial(shared)
        assert (trial.status, timed) == ("measured", shared)
        trial, timed = layers[1].session.trial(replace(shared, vmfb=b"brought down by another"))
        assert (trial.status, timed.is_shared) == ("measured", False)


@pytest.mark.parametrize(("uses_cpu", "sizes"), [(True, [1, 5, 6]), (False, [1] * 12)])
def test_large_filters_and_gpus_are_compiled_alone(uses_cpu, sizes):
    class Stub:
        def __init__(self, channels):
            self.task = Task(conv(**PLANNED, in_channels=channels, out_channels=16), Options())

    device = SimpleNamespace(found=SimpleNamespace(uses_cpu=uses_cpu))
    orders = [Order(Stub(channels), DEFAULT) for channels in (*range(1, 12), 8192)]
    groups = grouped(orders, SimpleNamespace(device=device, compilers=2))
    assert sorted(map(len, groups)) == sizes


def test_trials_go_where_time_is_still_to_be_gained():
    efficient = Standing(count=1, flops=1e9, bytes=1e6, best_s=0.01, tried=1, cost_s=1)
    lagging, often = replace(efficient, flops=1e8, bytes=1e5), replace(efficient, count=8)
    layers, room = [efficient, lagging, often, replace(lagging, tried=30)], [2] * 4
    assert next_trials(layers, room, 5, 100) == [2, 1, 2, 1, 0]
    assert next_trials(layers, room, 5, 2.5) == [2, 1]
    assert next_trials(layers, [0, 1, 0, 0], 5, 100) == [1]
