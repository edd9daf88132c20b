import numpy as np
import pytest

from tests.build.kinds import network
from tests.graph.onnx_ops.running import ROOT, built
from tests.graph.sketch import assert_close, run
from tuner_service.backends import make_target
from tuner_service.compiler.invoke import run_compiler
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


def test_iree_still_cannot_keep_a_cuda_graph():
    """Its driver keeps one only for commands without a binding table. Use that once it can."""
    source = """
        util.global private @own : !hal.buffer
        util.initializer {
          %memory = flow.tensor.alloca : tensor<64xf32>
          %buffer = hal.tensor.export %memory : tensor<64xf32> -> !hal.buffer
          util.global.store %buffer, @own : !hal.buffer
          util.return
        }
        util.func public @main() -> !hal.buffer_view attributes {iree.abi.stub} {
          %own = util.global.load immutable @own : !hal.buffer
          %x = hal.tensor.import %own : !hal.buffer -> tensor<64xf32>
          %y = math.exp %x : tensor<64xf32>
          %z = hal.tensor.alias %y : tensor<64xf32> to %own : !hal.buffer
          %view = hal.tensor.export %z : tensor<64xf32> -> !hal.buffer_view
          util.return %view : !hal.buffer_view
        }"""
    hal = run_compiler([*make_target("sm_80").flags, "--compile-to=hal"], source=source)
    assert "hal.device.queue.execute.indirect" in hal
