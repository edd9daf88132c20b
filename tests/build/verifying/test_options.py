from pathlib import Path

import numpy as np
import pytest
from iree.runtime import ParameterIndex

from tests.build.networks import DYNAMIC_MLIR
from tests.build.winners import model_of, store_for
from tests.support import conv, tuner
from tuner_service import compile_model
from tuner_service.backends.devices import attach
from tuner_service.build.verifying.cases import cases_for
from tuner_service.errors import InputError, TunerError
from tuner_service.runtime.signature import TensorInfo

HALF = Path(__file__).with_name("half_inside.onnx")
EXTERNAL = Path(__file__).with_name("verify_external_parameters.mlir")
VERIFY = {"device": "local-sync", "verify": True}


def saved(path, array):
    np.save(path, array)
    return path


def test_the_tolerance_follows_the_types_inside_the_model(tmp_path):
    store_for(HALF, attach("local-sync").target)
    (found,) = compile_model(HALF, **VERIFY).comparisons
    assert (found.tolerance, found.reference) == (2**-6, "ONNX Runtime")
    assert found.untuned.samples


def test_the_users_input_and_tolerance_decide(tmp_path):
    x = np.random.default_rng(0).standard_normal((2, 16, 18, 18))
    weights, out, said = ParameterIndex(), tmp_path / "m.vmfb", []
    weights.add_buffer("conv.weight", x[0, :15].repeat(4)[:2160].astype(np.float32))
    weights.create_archive_file(str(tmp_path / "w.irpa"))
    store_for(
        EXTERNAL, attach("local-sync").target, wanted=lambda k: k.get("algorithm") == "winograd"
    )
    given = VERIFY | {"parameters": [f"model={tmp_path / 'w.irpa'}"], "tolerance": 0}
    with pytest.raises(TunerError, match="the outputs differ") as refused:
        inputs = [saved(tmp_path / "x.npy", x)]
        compile_model(EXTERNAL, out, inputs=inputs, on_message=said.append, **given)
    assert 0 < refused.value.result.comparisons[0].difference < 1e-4
    assert (out.exists(), said[0].endswith("w.irpa")) == (False, True)
    zeros = compile_model(EXTERNAL, out, inputs=[saved(tmp_path / "0.npy", 0 * x)], **given)
    assert zeros.comparisons[0].difference == 0


def test_parameters_are_made_up_and_no_speedup_is_claimed_without_a_winner(tmp_path):
    done = tuner("compile", EXTERNAL, "-o", tmp_path / "m.vmfb", "--device=local-sync", "--verify")
    assert "external parameters (1) are made up" in done.stderr
    assert "main: outputs differ by 0.0e+00 of their scale (limit 0.0001)" in done.stdout


def test_an_mlir_models_dynamic_sizes_get_values():
    def shapes(dims, *given):
        arguments = [TensorInfo("x", shape, np.dtype("f4")) for shape in given]
        cases = cases_for({"f": arguments}, dims, [])
        return [([x.shape for x in case.inputs], case.tuned) for case in cases]

    free = shapes({}, ("batch", 2, "arg0:2"), ("batch", "arg1:1"))
    assert free == [([(1, 2, 32), (1, 32)], True), ([(3, 2, 37), (3, 37)], False)]
    listed = shapes({"batch": [2, 4]}, ("batch", 2))
    assert listed == [([(2, 2)], True), ([(4, 2)], True), ([(5, 2)], False)]


@pytest.mark.thorough
def test_a_dynamic_mlir_model_is_run_at_an_unlisted_size(tmp_path):
    (path := tmp_path / "m.mlir").write_text(DYNAMIC_MLIR)
    built = compile_model(path, dims={"batch": [1, 2]}, accept="predicted", **VERIFY)
    assert [each.function.partition("[")[2][0] for each in built.comparisons] == ["1", "2", "3"]


def test_a_parameter_file_must_have_them_all(tmp_path):
    weights = ParameterIndex()
    weights.add_buffer("other", np.zeros(4, np.float32))
    weights.create_archive_file(str(tmp_path / "w.irpa"))
    with pytest.raises(InputError, match=r"no file has 'conv\.weight'"):
        compile_model(EXTERNAL, parameters=[tmp_path / "w.irpa"], **VERIFY)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda p: {"inputs": [p]}, "x.npy: No such file"),
        (lambda p: {"inputs": [EXTERNAL]}, "is not a .npy file"),
        (lambda p: {"inputs": [saved(p, np.array(["a"]))]}, "not real numbers"),
        (lambda p: {"inputs": [saved(p, np.zeros(3))]}, "main: input 'arg1' is missing"),
        (lambda p: {"inputs": [saved(p, np.zeros(3))] * 2}, r"main: .*expected float32\["),
        (lambda p: {"parameters": [f"model={p}"]}, "x.npy: no such file"),
        (lambda p: {"tolerance": float("nan")}, "--tolerance"),
        (lambda p: {"tolerance": 1, "verify": False}, "need --verify"),
    ],
)
def test_bad_options_name_their_cause(tmp_path, make, cause):
    with pytest.raises(InputError, match=cause):
        compile_model(model_of(conv(), tmp_path), **VERIFY | make(tmp_path / "x.npy"))
