"""No build and no spec leaves a layer to a default that is known to be faulty."""

import json
from dataclasses import replace

import numpy as np
import pytest
from onnx import helper, numpy_helper

from tests.build.networks import save_graph
from tests.build.winners import model_of, service_down, store_for, unmatchable
from tests.support import conv, tuner
from tuner_service import compile_model
from tuner_service.backends import make_target
from tuner_service.backends.devices import attach
from tuner_service.build import applying as building
from tuner_service.compiler.invoke import run_compiler
from tuner_service.errors import TunerError

# The default gives a wrong result from sm_80 on, and does not compile for sm_75.
FAULTY = conv(
    dtype="f16",
    batch=2,
    in_channels=16,
    out_channels=32,
    input_size=[4, 16],
    kernel_size=3,
    filter_layout="OHWI",
)


def test_a_gpu_build_is_held_against_the_cpu(tmp_path, monkeypatch, emulated):
    emulated("sm_80")
    path, options = model_of(FAULTY, tmp_path), {"device": "cuda://0", "verify": True}
    built = compile_model(path, **options)
    (layer,), (found,) = built.layers, built.comparisons
    assert (layer.status, built.without_winner) == ("no_winner", 1)
    assert layer.default_fault in built.warnings[0]
    assert (found.reference, found.untuned) == ("an untuned CPU build", None)
    monkeypatch.setattr(building, "faults_of", lambda *_: {})
    with pytest.raises(TunerError, match="the outputs differ"):
        compile_model(path, **options)


def test_a_planned_layer_gets_its_stand_in(tmp_path, emulated):
    emulated("sm_80")
    node = helper.make_node("ConvTranspose", ["x", "w"], ["y"], strides=[2, 1], pads=[1, 1, 1, 0])
    w = np.random.default_rng(0).standard_normal((6, 6, 3, 3), np.float32)
    path = save_graph(
        tmp_path / "m.onnx", [node], {"x": (1, 6, 7, 7)}, [numpy_helper.from_array(w, "w")]
    )
    built = compile_model(path, device="cuda://0", verify=True)
    assert built.layers[0].stand_in and b"_multiply" in built.module


def test_a_winner_that_does_not_match_gives_way(tmp_path):
    store_for(path := model_of(FAULTY, tmp_path), make_target("sm_75"), unmatchable)
    (layer,) = compile_model(path, target="sm_75").layers
    assert (layer.status, bool(layer.stand_in)) == ("did_not_match", True)


def test_a_fault_that_only_a_job_saw_counts_too(tmp_path, monkeypatch):
    path = model_of(conv(), tmp_path)
    store_for(path, attach("local-sync").target, unmatchable, default_status="wrong_result")
    (layer,) = compile_model(path, device="local-sync").layers
    assert (layer.status, layer.stand_in.fault) == ("did_not_match", "wrong result")
    never = replace(layer.stand_in, entries=layer.winner.candidate.entries)
    monkeypatch.setattr(building, "stand_ins", lambda _, faults: {c.key: never for c in faults})
    with pytest.raises(TunerError, match="its stand-in did not match"):
        compile_model(path, device="local-sync")


def test_the_commands_need_neither_a_database_nor_the_service(tmp_path):
    path, out = model_of(FAULTY, tmp_path), tmp_path / "m.vmfb"
    asked = "spec", path, "--target=sm_75", "--accept=exact", "-o", tmp_path / "s.mlir", "--json"
    spec = tuner(*asked)
    assert "stands in" in spec.stderr
    run_compiler([path, *json.loads(spec.stdout)["compile_flags"], f"-o={tmp_path / 'own.vmfb'}"])
    with service_down() as down:
        again = tuner(*asked, env=down)
        strict = "compile", path, "--target=sm_75", "-o", out, "--strict"
        refused = tuner(*strict, env=down, check=False)
    assert again.stdout == spec.stdout
    assert (refused.returncode, out.exists()) == (1, False)
    assert "no winner, stand-in" in refused.stdout
