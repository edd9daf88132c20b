import json
import subprocess
import sys

import pytest

from tests.support import ROOT, tuner

LAYER = {"name": "small", "in_channels": 16, "out_channels": 32, "input_size": 8, "kernel_size": 3}
LAST = {"input_layout": "NHWC", "filter_layout": "OHWI", "output_layout": "NHWC"}


def python(*arguments):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def through_the_kit(folder, target, *layers):
    """Its results, and the lines of its table."""
    script, kit, results = ROOT / "benchmarks" / "gpu.py", folder / "kit", folder / "results.json"
    (folder / "layers.json").write_text(json.dumps(layers))
    options = "--layers", folder / "layers.json", "--limit", 2, "--python", "none"
    python(script, "build", "--target", target, "-o", kit, *options)
    python(kit, "-o", results, "--time-limit", 120)
    return json.loads(results.read_text()), python(script, "table", results).splitlines()


def test_on_an_emulated_h100_it_confirms_both_miscompiles_and_keeps_every_trial(emulated, tmp_path):
    emulated("sm_90")
    results, table = through_the_kit(tmp_path, "sm_90", LAYER | LAST | {"dtype": "f16"})
    assert [fault["verdict"] for fault in results["miscompiles"].values()] == ["confirmed"] * 2
    (run,) = results["runs"]
    assert len(run["trials"]) == 3
    assert sorted(run["race"]["times"]) == ["default", "tuned"]
    assert table[0].startswith("Emulated NVIDIA H100")
    assert any(line.startswith("- `small`: no peer") for line in table)
    assert "winners: 1" in tuner("import", tmp_path / "results.json").stdout


@pytest.mark.thorough
def test_on_the_cpu_it_races_pytorch(tmp_path):
    results, table = through_the_kit(tmp_path, "cpu", LAYER | {"direction": "dgrad"})
    assert [fault["verdict"] for fault in results["miscompiles"].values()] == ["refuted"] * 2
    times = results["runs"][0]["race"]["times"]
    default, tuned, peer = (times[name]["median_us"] for name in ("default", "tuned", "peer"))
    row = (
        f"| {default:.1f} | {tuned:.1f} | {peer:.1f} | {default / tuned:.2f} | {peer / tuned:.2f} |"
    )
    assert f"| `small` {row}" in table[4]
