import json
from contextlib import closing
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest

from tests.build import networks
from tests.build.winners import first_winner, service_down
from tests.compiler.running import machine
from tests.problems import random_problem
from tests.support import conv, tuner
from tuner_service.backends import make_target
from tuner_service.build.applying import build_model
from tuner_service.build.flags import UserFlags
from tuner_service.build.model import open_model
from tuner_service.compiler.emit import emit, roots
from tuner_service.connection import open_database
from tuner_service.importers import read_file

CPU = make_target("cpu")
HERE = "--device", "local-sync"


def first_candidates(layers):
    return {layer.conv.key: first_winner(layer.conv, CPU) for layer in layers}


def compiled(path, change=lambda winners: winners):
    with open_model(path, {}, weights=True) as model:
        layers = model.imported.survey(CPU.flags).layers
        winners = change(first_candidates(layers))
        module, outcomes = build_model(model.imported, layers, CPU, UserFlags.parse([]), winners)
        return module.read_bytes(), outcomes


def test_a_tuned_model_equals_onnx_runtime(tmp_path):
    path = networks.network(tmp_path / "net.onnx")
    vmfb, outcomes = compiled(path)
    assert [(o.count, o.status) for o in outcomes] == [
        (1, "applied"),
        (2, "applied"),
        (1, "applied"),
    ]
    assert [o.conv.key for o in outcomes[:2]] == [i.conv.key for i in read_file(path).items[:2]]
    x = np.random.default_rng(1).standard_normal((1, 8, 12, 12), np.float32)
    (expected,) = onnxruntime.InferenceSession(path).run(None, {"x": x})
    device = machine("local-sync")
    program = device.load(vmfb, "net")
    program.bind([device.upload(x, "f32")])
    got = device.download(program.call()[0])
    np.testing.assert_allclose(got, expected, atol=1e-5 * np.abs(expected).max())


def test_a_missing_winner_and_one_that_does_not_match_are_told_apart(tmp_path):
    def spoil(winners):
        (key, first), _, last = winners.items()
        (entry,) = first.candidate.entries
        entry = replace(entry, matcher=entry.matcher.replace("* 2", "* 3"))
        return dict(
            [(key, replace(first, candidate=replace(first.candidate, entries=(entry,)))), last]
        )

    _, outcomes = compiled(networks.network(tmp_path / "net.onnx"), spoil)
    assert [o.status for o in outcomes] == ["did_not_match", "no_winner", "applied"]


def test_another_front_ends_loop_order_is_matched(tmp_path):
    text = emit(conv(filter_layout="HWOI", stride=2))
    head = "(d0, d1, d2, d3, d4, d5, d6) ->"
    (tmp_path / "m.mlir").write_text(text.replace(head, "(d1, d0, d2, d3, d6, d5, d4) ->"))
    _, (outcome,) = compiled(tmp_path / "m.mlir")
    assert (outcome.conv.key, outcome.status) == (
        conv(filter_layout="HWOI", stride=2).key,
        "applied",
    )


@pytest.mark.parametrize("seed", range(201, 261, 3))
def test_a_models_op_reads_back_as_a_problem_with_that_root(seed, tmp_path):
    problem = random_problem(seed, steps=False, blocks=False)
    (tmp_path / "m.mlir").write_text(emit(problem))
    with open_model(tmp_path / "m.mlir", {}, weights=False) as model:
        survey = model.imported.survey(CPU.flags)
    assert survey.unsupported == []
    # Which spatial axis is called H is lost, so the roots are compared without their names.
    found, expected = [roots(layer.conv)[0] for layer in survey.layers], roots(problem)
    assert [(r.source, r.shapes, set(r.windows)) for r in found] == [
        (r.source, r.shapes, set(r.windows)) for r in expected
    ]


def test_tune_then_compile_and_build_on_without_the_service(tmp_path):
    path, out = networks.network(tmp_path / "net.onnx", batch="batch"), tmp_path / "net.vmfb"
    common = path, *HERE, "--dim", "batch=2"
    own = "--", "--iree-opt-level=O2", "--iree-hal-target-backends=llvm-cpu"
    refused = tuner("compile", *common, "-o", out, "--strict", check=False)
    assert (refused.returncode, refused.stdout.count("no winner"), out.exists()) == (1, 3, False)

    tuned = tuner("tune", *common, "--total-budget", 240, "--max-trials", 1, "--json", *own)
    assert {each["problem"]["batch"] for each in json.loads(tuned.stdout)} == {2}
    done = tuner("compile", *common, "-o", out, "--strict", "--verify", "--json", *own)
    assert "Winners cover 100% of the model's FLOPs" in tuned.stderr
    report = json.loads(done.stdout)
    assert report[1]["status"] == "applied"
    assert "outputs differ by" in done.stderr and "Winners cover 100%" in done.stderr
    assert "x the predicted build" in done.stderr
    with closing(open_database()) as service:
        stored = [[each.model for each in x.model_results] for x in service.batches().items]
    assert stored == [["net.onnx"]]

    with service_down() as down:
        out.unlink()
        cached = tuner("compile", *common, "-o", out, "--json", *own, env=down)
    assert " winners from the last build" in cached.stderr
    assert (json.loads(cached.stdout), out.exists()) == (report, True)


@pytest.mark.parametrize(
    ("make", "arguments", "cause"),
    [
        (lambda p: networks.single(p, "Relu"), (), "has no convolutions"),
        (lambda p: networks.single(p, "NoSuchOp"), (), "NoSuchOp"),
        (lambda p: p.write_bytes(b"\x08\x08junk"), (), "not a valid ONNX model"),
        (networks.network, ("--", "--iree-hal-target-device=hip"), "choose with --device"),
    ],
)
@pytest.mark.thorough(keep=2)
def test_a_bad_model_names_the_cause(tmp_path, make, arguments, cause):
    make(path := tmp_path / "model.onnx")
    done = tuner("tune", path, *HERE, *arguments, check=False)
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr


def test_an_empty_file_is_no_model(tmp_path):
    (path := tmp_path / "model.onnx").touch()
    done = tuner("compile", path, "-o", out := tmp_path / "model.vmfb", *HERE, check=False)
    assert (done.returncode, "it has no outputs" in done.stderr, out.exists()) == (2, True, False)


def test_bad_mlir_gets_the_compilers_first_error(tmp_path):
    (path := tmp_path / "m.mlir").write_text("func.func @f() {\n  %a = no.such_op\n}\n")
    done = tuner("compile", path, *HERE, "-o", tmp_path / "m.vmfb", check=False)
    assert (done.returncode, "m.mlir:2:8: error:" in done.stderr) == (2, True), done.stderr


def test_tuning_does_not_open_external_data(tmp_path):
    external = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    path = networks.network(tmp_path / "net.onnx", **external)
    assert {outcome.status for outcome in compiled(path)[1]} == {"applied"}
    (tmp_path / "weights").unlink()
    with open_model(path, {}, weights=False) as model:
        assert len(model.imported.survey(CPU.flags).layers) == 4
