"""The whole job on `cuda://0` and `hip://0`, through IREE's own drivers."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.emulator import faults, launches, loads
from tests.service.processes import Fleet
from tests.support import conv, tuner
from tuner_service.backends import make_target
from tuner_service.backends.devices import attach
from tuner_service.cli.verdicts import remarks
from tuner_service.compiler.emit import emit
from tuner_service.compiler.invoke import run_compiler
from tuner_service.errors import TunerError
from tuner_service.records import DEFAULT, Module, Options, Pins, Winner
from tuner_service.runtime.cases import encode, make_case
from tuner_service.tuning import evaluator, race
from tuner_service.tuning.launches import fitting_repeat, is_far_off, is_launch_bound
from tuner_service.tuning.scheduler import tune
from tuner_service.tuning.task import Task
from tuner_service.tuning.toolchain import Compiler

SIZES = {"batch": 2, "in_channels": 16, "out_channels": 32, "input_size": [4, 16], "padding": 0}
LAST = {"input_layout": "NHWC", "filter_layout": "OHWI", "output_layout": "NHWC"}
PLAIN = conv(**SIZES, **LAST, kernel_size=1)
HALF = conv(**SIZES | LAST | {"padding": 1}, dtype="f16")
TRANSPOSED = conv(**SIZES, dtype="f16", kernel_size=1)


def run(problem, uri, max_trials):
    trials, options = [], Options(budget_s=120, max_trials=max_trials)
    device = attach(uri)
    return tune(Task(Compiler(problem, device.target), options, trials.append), device), trials


def assert_builds_a_right_kernel(problem, flags, uri, folder):
    """With IREE's own programs alone."""
    run_compiler([*flags, f"-o={folder / 'layer.vmfb'}"], source=emit(problem))
    case, inputs = make_case(problem, real=False), []
    for i, (values, (_, dtype)) in enumerate(zip(case.arguments, problem.arguments, strict=True)):
        np.save(folder / f"{i}.npy", encode(values, dtype))
        inputs.append(f"--input=@{i}.npy")
    program = Path(sys.executable).with_name("iree-run-module")
    options = [f"--device={uri}", "--module=layer.vmfb", "--function=main", "--output=@out.npy"]
    subprocess.run([program, *options, *inputs], cwd=folder, check=True, capture_output=True)
    assert case.mismatch(np.load(folder / "out.npy").astype(np.float32)) is None


@pytest.mark.parametrize(
    ("arch", "uri", "problem", "default_status"),
    [
        ("gfx942", "hip://0", HALF, "ok"),
        ("sm_90", "cuda://0", TRANSPOSED, "wrong_result"),
        ("sm_75", "cuda://0", HALF, "compile_error"),
    ],
    ids=["gfx942", "sm_90", "sm_75"],
)
@pytest.mark.thorough(keep=1)
def test_the_command_ends_with_flags_that_build_a_right_kernel(
    emulated, tmp_path, arch, uri, problem, default_status
):
    emulated(arch)
    options = "--device", uri, "--max-trials", 2, "--budget", 8, "--json"
    (result,) = json.loads(tuner("tune", json.dumps(problem.to_json()), *options).stdout)
    assert result["default_status"] == default_status
    assert default_status == "ok" or result["status"] == "tuned"
    assert "emulated" in result["target"]
    assert_builds_a_right_kernel(problem, result["compile_flags"], uri, tmp_path)


@pytest.mark.parametrize(
    ("arch", "uri", "budget"),
    [("sm_80", "cuda://0", "total_budget_s"), ("gfx1201", "hip://0", "budget_s")],
)
@pytest.mark.thorough(keep=1)
def test_a_worker_behind_the_api_tunes_on_its_card(emulated, tmp_path, arch, uri, budget):
    emulated(arch)
    with Fleet(tmp_path / "fleet") as fleet:
        fleet.serve("--device", uri)
        batch = fleet.client.submit([TRANSPOSED], target=arch, max_trials=1, **{budget: 8})
        (job,) = fleet.client.wait(batch.id, timeout_s=240).jobs
        assert job.state == "succeeded", job.error
        assert fleet.client.lookup([TRANSPOSED], arch).results[0].match == "exact"
        flags = fleet.client.write_spec(tmp_path / "spec.mlir", [TRANSPOSED], arch)
    assert_builds_a_right_kernel(TRANSPOSED, flags, uri, tmp_path)


def test_a_fault_a_hang_and_an_unwritten_result_each_cost_one_trial(emulated):
    log = emulated("gfx942", inject={2: "fault", 3: "skip", 4: "hang"})
    winner, trials = run(PLAIN, "hip://0", max_trials=6)
    failed = {t.status: t.message for t in trials if t.status not in ("measured", "duplicate")}
    assert sorted(failed) == ["crash", "timeout", "wrong_result"]
    assert "gave nan" in failed["wrong_result"]
    assert len(faults(log)) == 1
    assert trials[-1].timing
    assert winner.default_status == "ok"


def test_a_default_that_faults_is_replaced_as_the_baseline(emulated):
    emulated("sm_80", inject={1: "fault"})
    winner, (default, first) = run(PLAIN, "cuda://0", max_trials=0)
    assert (default.status, first.status) == ("crash", "measured")
    assert (winner.status, winner.default_status, winner.speedup) == ("tuned", "wrong_result", 1)
    assert winner.candidate.knobs == first.knobs


def test_a_device_on_which_nothing_runs_fails_the_job(emulated, monkeypatch):
    emulated("gfx942", inject=dict.fromkeys(range(1, 9), "skip"))
    monkeypatch.setattr("tuner_service.tuning.task._MAX_FALLBACKS", 1)
    with pytest.raises(TunerError, match=r"default failed \(wrong_result\).*so did 1 candidates"):
        run(PLAIN, "hip://0", max_trials=3)


def test_ptx_is_loaded_by_another_process_before_it_is_timed(emulated, monkeypatch):
    log = emulated("sm_80")
    monkeypatch.setattr(race, "_MAX_LAUNCH_S", 0)
    run(PLAIN, "cuda://0", max_trials=1)
    (timing,) = {launch["pid"] for launch in launches(log)}
    first_loaded_by = {load["module"]: load["pid"] for load in reversed(loads(log))}
    assert first_loaded_by[loads(log)[-1]["module"]] != timing


def test_the_repeat_count_follows_the_measured_time(emulated, monkeypatch):
    emulated("gfx942")
    timed, run_trial = [], evaluator.run_trial

    def watched(runner, module, **options):
        timed.append((module.repeat, trial := run_trial(runner, module, **options)))
        return trial

    monkeypatch.setattr(evaluator, "run_trial", watched)
    run(PLAIN, "hip://0", max_trials=1)
    (guess, default), (second, _) = timed
    assert guess == 500
    assert second == fitting_repeat(default.timing.median_us / 8e6)


def test_a_race_of_kernels_shorter_than_a_launch_says_that_it_cannot_tell(emulated, monkeypatch):
    emulated("gfx942", launch_us=60)
    monkeypatch.setattr(race, "_MAX_LAUNCH_S", 1)
    monkeypatch.setattr("tuner_service.tuning.launches._LAUNCH_BOUND_RATIO", 20)  # A busy host.
    tiny = conv(in_channels=4, out_channels=4, input_size=2, kernel_size=1, padding=0, **LAST)
    winner, _ = run(tiny, "hip://0", max_trials=0)
    assert winner.evidence.launch_us >= 60
    assert winner.evidence.launch_bound
    assert [remark.tag for remark in remarks(winner)] == ["unsettled", "launch-bound"]
    assert Winner.from_json(winner.to_json()) == winner


@pytest.mark.parametrize(
    ("launches", "us", "bound"), [(1, 3.5, True), (1, 4.5, False), (2, 7, True), (2, 9, False)]
)
def test_each_launch_of_a_module_adds_to_its_floor(launches, us, bound):
    module = Module(DEFAULT, b"", "", 0, repeat=500, launches=launches)
    assert is_launch_bound(module, us / 1e6, 3e-6) == bound


def test_launches_at_load_time_do_not_count():
    problem = conv(dtype="f16", in_channels=13, constant_filter=True)
    compiler = Compiler(problem, make_target("sm_80"), Pins())
    space = compiler.space
    module = compiler.build(space.candidate(next(p for p in space.points if p["split_k"] == 1)))
    assert all(name in module.vmfb for name in (b"_copy_0", b"_copy_1"))
    assert (module.launches, compiler.probe().launches) == (2, 1)


@pytest.mark.parametrize(
    ("seconds", "repeat", "far_off"), [(2e-5, 100, False), (2e-5, 10, True), (2e-3, 100, True)]
)
def test_a_call_should_last_about_two_milliseconds(seconds, repeat, far_off):
    assert is_far_off(repeat, seconds) == far_off
    assert fitting_repeat(seconds) * seconds == pytest.approx(0.002)
