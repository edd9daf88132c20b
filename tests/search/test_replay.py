import json
import subprocess
import sys
from statistics import fmean

import pytest

from benchmarks.search import fraction_of_best, read_recording, replay
from tests.support import ROOT, SHARED


def benchmark(tmp_path, text, *arguments):
    path = tmp_path / "space.csv"
    path.write_text(text, encoding="utf-8-sig")
    command = [sys.executable, ROOT / "benchmarks" / "search.py", path, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def test_the_figure_follows_from_the_visited_rows(tmp_path):
    text = (
        "m,kind,time_ms,status\n1,a,,compile_failed\n2,a,4,ok\n\n4,b,2,ok\n8,b,1,runtime_failed\n"
    )
    done = benchmark(tmp_path, text, "--trials", "1", "--seeds", "12", "--json")
    result = json.loads(done.stdout)
    assert len(result["visited"]) == 12
    assert result["fraction_of_best"] == fmean([0, 0.5, 1, 0][row] for (row,) in result["visited"])


def test_a_bad_time_is_named_with_its_line(tmp_path):
    done = benchmark(tmp_path, "m,time_ms\n1,2\n2,fast\n")
    assert done.returncode == 2
    assert "line 3: time_ms is 'fast'" in done.stderr


def test_the_recordings_reach_the_target():
    files = sorted(SHARED.glob("recorded/*.csv"))
    if not files:
        pytest.skip("the recordings are absent")
    fractions = [
        fraction_of_best(times, replay("surrogate", points, times, 100, seed))
        for points, times in map(read_recording, files)
        for seed in range(3)
    ]
    assert fmean(fractions) >= 0.92
