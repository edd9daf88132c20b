"""Many problems on one budget."""

from dataclasses import replace

import pytest

from tests.compiler.entries import definitions, with_definitions
from tests.emulator import launches
from tests.support import conv
from tuner_service.backends import make_space
from tuner_service.backends.devices import attach
from tuner_service.records import CHANNELS_FIRST, DEFAULT, Module, Options, Trial
from tuner_service.tuning import task
from tuner_service.tuning.builds import grouped, start_builds
from tuner_service.tuning.evaluator import Evaluator
from tuner_service.tuning.harness import open_harness
from tuner_service.tuning.scheduler import Progress, next_trials, schedule
from tuner_service.tuning.task import BuildRequest, Search, Task
from tuner_service.tuning.toolchain import Compiler

PLANNED = {"input_layout": "NHWC", "output_layout": "NHWC", "constant_filter": True}
# IREE's default is slow in these layouts, so a candidate always wins.
LAYERS = [conv(**PLANNED, in_channels=16, out_channels=32, input_size=n) for n in (24, 20, 16, 12)]


@pytest.fixture(scope="module")
def cpu():
    return attach("local-sync")


def test_each_layer_gets_a_checked_winner_and_a_failure_stays_its_own(cpu):
    trials, options = {problem: [] for problem in LAYERS[:3]}, Options(max_trials=2)
    tasks = [Task(Compiler(c, cpu.target), options, seen.append) for c, seen in trials.items()]
    tasks[2] = replace(tasks[2], options=Options(strategy="none"))
    *winners, failure = schedule(tasks, cpu, 3600)
    assert "'none' is unknown" in str(failure)
    for winner, (default, *others) in zip(winners, trials.values(), strict=False):
        assert (default.knobs, [t.status for t in others]) == (DEFAULT.knobs, ["measured"] * 2)
        assert winner.status == "tuned"
        assert winner.candidate.knobs in [trial.knobs for trial in others]
        assert 0 < winner.evidence.max_error < 1e-4
    assert winners[1].default_config == make_space(LAYERS[1], cpu.target).default_config


def test_too_small_a_budget_reaches_only_the_heaviest(cpu):
    tasks = [Task(Compiler(LAYERS[i], cpu.target), Options(), count=n) for i, n in ((0, 1), (3, 5))]
    missed, winner = schedule(tasks, cpu, 0.1)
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
    with open_harness(cpu, lambda: False) as harness:
        harness.compilers = 1
        tasks = [Task(Compiler(problem, cpu.target), Options()) for problem in LAYERS]
        layers = [Search(task, harness, shared=True) for task in tasks]
        requests = list(map(BuildRequest, layers, candidates))
        (building,) = start_builds(harness, requests, merge=True)
        broken, shared, alone, foreign = map(building.result().get, requests)
        assert all(isinstance(each, Trial) for each in (broken, foreign))
        assert isinstance(alone, Module)
        assert (foreign.status, shared.is_shared) == ("not_applied", True)
        trial, timed = layers[1].evaluator.trial(shared)
        assert (trial.status, timed) == ("measured", shared)
        trial, timed = layers[1].evaluator.trial(replace(shared, vmfb=b"brought down by another"))
        assert (trial.status, timed.is_shared) == ("measured", False)


def test_large_filters_and_one_tasks_candidates_are_compiled_apart():
    class Stub:
        def __init__(self, channels):
            self.conv = conv(**PLANNED, in_channels=channels, out_channels=16)

    requests = [BuildRequest(Stub(channels), DEFAULT) for channels in (*range(1, 12), 8192)]
    assert list(map(len, grouped(requests, 2))) == [6, 5, 1]
    assert list(map(len, grouped([requests[0]] * 3, 2))) == [1, 1, 1]


@pytest.mark.parametrize("channels", [[16], [16, 32]], ids=["layer", "model"])
@pytest.mark.thorough(keep=1)
def test_several_gpus_share_the_trials(emulated, channels):
    log, seen = emulated("gfx1100", count=2), []
    device = attach("hip")
    problems = [conv(in_channels=n, input_size=4, kernel_size=1, padding=0) for n in channels]
    tasks = [Task(Compiler(c, device.target), Options(max_trials=3), seen.append) for c in problems]
    assert all(len(won.finalists) == won.evidence.raced for won in schedule(tasks, device, 3600))
    assert {launch["device"] for launch in launches(log)} == {0, 1}
    assert sum(trial.status in ("measured", "duplicate") for trial in seen) == 4 * len(tasks)


def test_trials_go_where_time_is_still_to_be_gained():
    efficient = Progress(count=1, flops=1e9, bytes=1e6, best_s=0.01, tried=1, trial_s=1)
    lagging, often = replace(efficient, flops=1e8, bytes=1e5), replace(efficient, count=8)
    layers, room = [efficient, lagging, often, replace(lagging, tried=30)], [2] * 4
    assert next_trials(layers, room, 5, 100) == [2, 1, 2, 1, 0]
    assert next_trials(layers, room, 5, 2.5) == [2, 1]
    assert next_trials(layers, [0, 1, 0, 0], 5, 100) == [1]


def test_a_planned_layers_baseline_is_the_faster_of_the_two_defaults(cpu, monkeypatch):
    def measure(self, runner, module, *more, real=Evaluator.measure):
        trial, module = real(self, runner, module, *more)
        if module.candidate == DEFAULT:
            trial = replace(trial, timing=replace(trial.timing, median_us=5e6))
        return trial, module

    def race(evaluator, baseline, *more, real=task.run_race):
        baselines.append(baseline.module.candidate)
        return real(evaluator, baseline, *more)

    monkeypatch.setattr(Evaluator, "measure", measure)
    monkeypatch.setattr(task, "run_race", race)
    trials, baselines = [], []
    compiler = Compiler(LAYERS[0], cpu.target)
    (winner,) = schedule([Task(compiler, Options(max_trials=1), trials.append)], cpu, 20)
    assert (baselines, winner.status) == ([CHANNELS_FIRST], "tuned")
    assert max(trials[0].median_us, winner.baseline.median_us) < 1e6
    assert Compiler(conv(constant_filter=True), cpu.target).defaults == [DEFAULT]
