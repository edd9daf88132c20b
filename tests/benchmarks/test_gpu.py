"""`benchmarks/gpu.py`: a rehearsal, and its verdicts on made-up figures."""

import json
import re
import subprocess
import sys
from importlib import import_module

import numpy as np
import pytest

from tests.support import ROOT, tuner

LAYER = {"kernel_size": [3, 3], "stride": [1, 1], "groups": 1}


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return import_module


def rehearse(folder, *options):
    """Its exit status, its results and its table."""
    command = [sys.executable, ROOT / "benchmarks" / "gpu.py", "-o", folder, *map(str, options)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert "Traceback" not in done.stderr, done.stderr
    table = (folder / "table.md").read_text()
    assert table in done.stdout
    return done.returncode, json.loads((folder / "results.json").read_text()), table


@pytest.mark.thorough
@pytest.mark.parametrize("faults", [["transposed_result", "unread_tail"], []])
def test_it_rehearses_on_an_emulated_h100(emulated, tmp_path, faults):
    emulated("sm_90")
    only = [f"--only={name}" for name in ("dgrad_1x1", *faults)]
    status, results, table = rehearse(tmp_path, *only, "--max-trials", 1, "--time-limit", 400)
    assert status == 0, table
    assert [each["verdict"] for each in results["faults"].values()] == ["confirmed"] * len(faults)
    layer = results["layers"]["dgrad_1x1"]
    assert [trial["status"] for trial in layer["trials"]] == ["measured"] * 2
    assert sorted(layer["kernels_us"]) == sorted(layer["call_us"]) == ["default", "peer", "tuned"]
    assert "A rehearsal" in table
    assert "| met |" not in table and "| missed |" not in table
    exported = (tmp_path / "export.jsonl").read_text()
    assert all(trial["id"] in exported for trial in layer["trials"])


@pytest.mark.thorough
def test_it_rehearses_a_whole_model(emulated, tmp_path):
    emulated("sm_90")
    command = [sys.executable, ROOT / "benchmarks" / "gpu.py", "--models", "-o", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    (row,) = json.loads((tmp_path / "models.json").read_text())
    assert (row["error"], "predicted kernels" in row["coverage"]) == ("", True)
    assert "No time is a measurement" in (tmp_path / "models.md").read_text()


@pytest.mark.thorough
def test_it_goes_on_past_a_layer_that_hangs(emulated, tmp_path):
    emulated("gfx942", inject={1: "hang"})
    # A third layer shortens the share of the one that hangs.
    only = "--only", "1x1_28", "--only", "1x1_14_nchw", "--only", "dgrad_1x1"
    status, results, table = rehearse(tmp_path, *only, "--max-trials", 1, "--time-limit", 200)
    assert status == 1
    assert "- `1x1_28`: its time ran out" in table
    assert "tuned" in results["layers"]["1x1_14_nchw"]["kernels_us"]
    assert re.search("winners: [12]", tuner("import", tmp_path / "export.jsonl").stdout)


def trial(us=None, status="measured", **knobs):
    return {"knobs": knobs, "status": status, "timing": us and {"median_us": us}}


def results_of(*layers):
    peer = {"peer": {"name": "cuDNN", "device": "cuda:0"}, "problem": LAYER}
    entries = {str(place): peer | layer for place, layer in enumerate(layers)}
    return {"target": {"model": "H100"}, "rehearsal": False, "faults": {}, "layers": entries}


def timed(tuned_us, **rest):
    times = {"tuned": tuned_us, "peer": 12}
    return {"kernels_us": times, "call_us": times, "trials": [trial(tuned_us)] * 21} | rest


@pytest.mark.parametrize(
    ("layers", "verdicts"),
    [
        ([timed(8), timed(10)], "met met met met"),
        ([timed(6), timed(20)], "met missed missed met"),
        ([timed(8), timed(24, problem=LAYER | {"stride": [2, 2]})], "missed met missed met"),
        ([timed(8, trials=[trial(9)] * 20 + [trial(8)])], "met met met missed"),
        ([timed(8), timed(8, trials=[trial(8)])], "met met met undecided"),
        ([timed(8), {"error": "it was not reached"}], "undecided " * 4),
        ([timed(8, wrong={"tuned": "NaN"})], "undecided undecided undecided met"),
    ],
)
def test_a_target_is_judged_only_on_all_of_its_layers(benchmark, layers, verdicts):
    report, results = benchmark("gpu_report"), results_of(*layers)
    assert [target.verdict for target in report.targets(results)] == verdicts.split()
    assert bool(report.failures(results)) == (
        verdicts.split()[:3] != ["met"] * 3 or "missed" in verdicts
    )
    assert report.report(results).count("| `") == len(layers)


def test_failed_trials_count_on_the_way_to_the_best_and_the_default_does_not(benchmark):
    trials = [
        trial(50, pipeline="default"),
        trial(11),
        trial(status="crash"),
        trial(10.5),
        trial(10),
    ]
    assert benchmark("gpu_report").trials_to_near_best({"trials": trials}) == 3


@pytest.mark.parametrize(
    ("with_it", "without", "verdict"),
    [
        ("measured duplicate", "", "confirmed"),
        ("measured wrong_result", "measured", "refuted"),
        ("wrong_result", "measured wrong_result", "undecided"),
        ("wrong_result", "", "undecided"),
        ("measured crash", "measured", "undecided"),
        ("compile_error", "measured", "undecided"),
    ],
)
def test_the_halo_is_refuted_only_if_its_kin_are_right(benchmark, with_it, without, verdict):
    trials = [
        trial(status=status, pipeline="WarpgroupMma", halo=halo)
        for halo, statuses in ((True, with_it), (False, without))
        for status in statuses.split()
    ]
    trials.append(trial(1, pipeline="AsyncMma"))
    assert benchmark("gpu_report").halo(results_of({"trials": trials}))[0] == verdict


def test_kernels_add_up_though_the_profiler_loses_some(benchmark):
    call = [("copy", 2), ("copy", 6), ("multiply", 10)]
    spans = [*(call * 20)[2:], ("multiply", 500), ("stray", 70)]
    assert benchmark("gpu_race").per_call(spans, 20) == {"copy": 8, "multiply": 10}


def test_one_wrong_element_fails_the_check(benchmark):
    count_wrong = benchmark("gpu_race").count_wrong
    expected = np.random.default_rng(0).standard_normal(1000, np.float32)
    got = expected.astype(np.float16).astype(np.float32)
    assert count_wrong(got, expected, "f16") == 0
    got[:2] = np.nan, got[1] + 0.02
    assert count_wrong(got, expected, "f16") == 2
