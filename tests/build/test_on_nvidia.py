"""Whole models on the emulator, against ONNX Runtime."""

import re
from collections import Counter

import numpy as np
import pytest

from tests.build.kinds import KINDS, network
from tests.emulator import launches
from tests.graph import attentions
from tests.graph.onnx_ops.running import built, results
from tests.graph.sketch import Sketch, assert_close, run

TOLERANCE = {None: 1e-4, "f16": 1e-2, "bf16": 6e-2}
OURS = {
    "resnet": {"multiply": 5, "pool": 1, "mean": 1, "softmax": 1},
    "mobilenet": {"multiply": 6, "depthwise": 1, "mean": 2, "softmax": 1},
    "convnext": {"multiply": 3, "depthwise": 1, "normalize": 1},
    "unet": {"multiply": 6, "pool": 2, "normalize": 1, "resample": 1},
    "vit": {"multiply": 3, "normalize": 1, "attention": 1},
}


def check(model, calls, device="cuda://0", precision=None, **options):
    compiled = built(model, device, accept="predicted", precision=precision, **options)
    assert {layer.status for layer in compiled.layers} == {"unmeasured"}
    for x, got in zip(
        calls, results(compiled.module, "net", [[x] for x in calls], device), strict=True
    ):
        assert not isinstance(got, str), got
        assert got[0].dtype == np.float32
        assert_close(got, run(model, {"x0": x}), TOLERANCE[precision])
    return compiled


def kernels(log):
    """IREE's own keep their whole names."""
    return Counter(re.sub(r"^kernel_\w{12}_", "", each["kernel"]) for each in launches(log))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.thorough(keep=2)
def test_each_op_is_one_launch_of_our_own(emulated, kind):
    log = emulated("sm_80")
    model, x = network(kind, 2)
    check(model, [x], precision="f16")
    seen = kernels(log)
    assert {name: seen[name] for name in OURS[kind]} == OURS[kind]
    # The casts at both ends, and the layouts of the input and the result.
    assert set(seen) - set(OURS[kind]) <= {"chain", "copy_0", "copy_1", "transpose", "finish"}
    assert seen["chain"] + seen["transpose"] + seen["copy_0"] <= 4


@pytest.mark.thorough(keep=2)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("arch", "precision"), [("sm_90", "bf16"), ("sm_86", None)])
def test_on_hopper_and_in_f32(emulated, kind, arch, precision):
    emulated(arch)
    model, x = network(kind, 1)
    check(model, [x], precision=precision)


@pytest.mark.thorough(keep=2)
@pytest.mark.parametrize("kind", KINDS)
def test_one_module_takes_any_size(emulated, kind):
    log = emulated("sm_80")
    rng, (model, x) = np.random.default_rng(0), network(kind, 1, dynamic=(0, 2, 3))
    check(model, [x, rng.standard_normal((3, 3, 20, 4), np.float32)], precision="f16")
    assert set(OURS[kind]) <= set(kernels(log))


@pytest.mark.thorough
def test_an_unlisted_batch_runs_on_our_kernels_too(emulated):
    log = emulated("sm_80")
    model, x = network("mobilenet", 3, dynamic=(0,))
    check(model, [x, x[:1]], precision="f16")
    assert kernels(log)["depthwise"] == 2


@pytest.mark.thorough(keep=1)
@pytest.mark.parametrize("kind", KINDS)
def test_amd_gets_the_plan_with_every_prediction_applied(emulated, kind):
    emulated("gfx942")
    model, x = network(kind, 2)
    check(model, [x], "hip://0", "f16")


@pytest.mark.thorough(keep=1)
@pytest.mark.parametrize(
    ("arch", "device", "precision"),
    [("sm_80", "cuda://0", "f16"), ("sm_80", "cuda://0", None), ("gfx942", "hip://0", "f16")],
)
def test_attention_reads_its_one_projection_in_place(emulated, arch, device, precision):
    log, s = emulated(arch), Sketch()
    model = s.model(attentions.projected(s, tokens=32, heads=2, depth=16))
    assert len(check(model, s.feed.values(), device, precision).layers) == 1
    assert not [name for name in kernels(log) if re.search("slice|memcpy", name)]


@pytest.mark.parametrize(("shape", "axis"), [((2, 8, 19), 2), ((3, 16, 9), 0)])
@pytest.mark.thorough(keep=1)
def test_padded_lines_with_a_dynamic_size_are_right_on_irees_code(emulated, shape, axis):
    emulated("gfx1100")
    s = Sketch()
    model = s.model(s.conv(x := s.input(*shape), shape[1]), s("ReduceMean", x))
    model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = "size"
    (got,) = results(built(model, "hip://0").module, "net", [[s.feed[x]]], "hip://0")
    assert_close(got, run(model, s.feed))


def test_a_pad_in_a_dispatch_of_its_own_keeps_its_offset(emulated, monkeypatch):
    emulated("gfx1100")
    monkeypatch.setattr("tuner_service.build.applying.faults_of", lambda *_: {})
    model = (s := Sketch()).model(s.conv(s.input(8, 3, 1), 6, group=3))
    (got,) = results(built(model, "hip://0").module, "net", [[*s.feed.values()]], "hip://0")
    assert_close(got, run(model, s.feed))


def test_verify_says_what_a_precision_costs(emulated):
    emulated("sm_80")
    model, _ = network("convnext", 1)
    (comparison,) = built(
        model, "cuda://0", accept="predicted", precision="f16", verify=True
    ).comparisons
    assert 1e-5 < comparison.precision_error < 1e-2 and not comparison.failed
