import numpy as np
import pytest

from tests.build.kinds import network
from tests.graph.onnx_ops.running import ROOT, built
from tests.graph.sketch import assert_close, run
from tuner_service.process import isolation


@pytest.mark.parametrize("dynamic", [(), (0,)])
def test_tensors_stay_on_the_card(emulated, tmp_path, dynamic):
    log, (model, x) = emulated("sm_80"), network("convnext", 1, dynamic)
    (path := tmp_path / "model.vmfb").write_bytes(
        built(model, "cuda://0", accept="predicted").module
    )
    found = isolation.call(
        "tests.runtime.on_card:calls",
        path,
        x,
        log,
        doing="it",
        environment={"PYTHONPATH": str(ROOT)},
    )
    assert_close([found["expected"]], run(model, {"x0": x}))
    assert all(np.array_equal(each, found["expected"]) for each in found["results"])
    assert (found["device"], found["allocated"], found["held"]) == ((2, 0), [], 0)
    assert found["small"].startswith("out ") or "INVALID_ARGUMENT" in found["small"]
    assert "'x0': expected float32" in found["type"] and "got float16" in found["type"]
    assert "cannot be captured into a CUDA graph" in found["captured"]
