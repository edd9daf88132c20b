import json

import numpy as np
import onnx
import pytest

from tests.support import tuner
from tuner_service import compile_model, load
from tuner_service.build.options import named_file
from tuner_service.build.verifying.peer import Peer
from tuner_service.cli.inputs import model_inputs
from tuner_service.errors import InputError


def test_it_runs_times_and_compares(scorer, tmp_path):
    np.save(mask := tmp_path / "a=b.npy", np.uint8([1, 255, 7]))
    arguments = "--input", f"mask:0={mask}", "-o", tmp_path / "out.npz", "--json"
    done = tuner("run", scorer / "model.vmfb", "--against", scorer / "model.onnx", *arguments)
    report, results = json.loads(done.stdout), np.load(tmp_path / "out.npz")
    assert report["median_us"] > 0 and report["peer_us"] > 0 and report["error"] < 1e-5
    assert "Random values for x" in done.stderr
    assert (results["scores"].shape, results["raised"].tolist()) == ((3, 4), [200, 255, 200])


def test_another_model_fails(scorer, tmp_path):
    model = onnx.load(scorer / "model.onnx")
    model.graph.initializer[0].raw_data = np.ones(64, np.float32).tobytes()
    onnx.save(model, other := tmp_path / "other.onnx")
    done = tuner("run", scorer / "model.vmfb", "--against", other, check=False)
    assert done.returncode == 1
    assert "most in 'scores'" in done.stdout and "x its speed" in done.stdout


def test_nan_shapes_and_whole_numbers_must_be_equal(scorer):
    model = load(scorer / "model.vmfb")
    inputs, _ = model_inputs(model.inputs, [])
    peer, right = Peer(scorer / "model.onnx", 1, inputs), model.run(inputs)
    assert not peer.agreement(dict(reversed(right.items()))).failed
    for wrong in (
        {"same": right["same"] * np.nan},
        {"high": ~right["high"]},
        {"same": inputs["x"].T},
    ):
        assert peer.agreement(right | wrong).failed
    with pytest.raises(InputError, match="ONNX Runtime cannot run the model"):
        Peer(scorer / "model.vmfb", 1, inputs)


def test_a_missing_file_gets_one_line(tmp_path):
    done = tuner("run", tmp_path / "absent.vmfb", check=False)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)


def test_wrong_inputs_are_named(scorer, tmp_path):
    np.save(x := tmp_path / "x.npy", np.ones((2, 16), np.float32))
    for given, message in [
        ([f"y={x}"], "'y' is unknown"),
        ([f"x={x}"] * 2, "given twice"),
        ([str(x)] * 3, "got 3 files"),
        (["x=absent.npy"], "absent.npy: no such file"),
    ]:
        with pytest.raises(InputError, match=message):
            model_inputs(load(scorer / "model.vmfb").inputs, list(map(named_file, given)))


@pytest.mark.thorough(keep=1)
@pytest.mark.parametrize(("arch", "device"), [("sm_90", "cuda"), ("gfx942", "hip")])
def test_it_picks_the_gpu_that_it_was_built_for(arch, device, emulated, scorer, tmp_path):
    compile_model(scorer / "model.onnx", module := tmp_path / "gpu.vmfb", target=arch)
    emulated(arch)
    report = json.loads(tuner("run", module, "--against", scorer / "model.onnx", "--json").stdout)
    assert (report["device"], report["threads"]) == (device, None)
    assert report["error"] < 1e-5
