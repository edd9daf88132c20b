"""What is tuned for an ONNX model, and in which order."""

import onnx
from onnx import helper

from tests.build import networks
from tests.build.winners import first_winner, store
from tests.graph.sketch import Sketch
from tests.quantized import quantization
from tests.support import conv, tuner
from tuner_service import compile_model, tune_model
from tuner_service.build.model import open_model
from tuner_service.compiler import proof
from tuner_service.compiler.invoke import run_compiler
from tuner_service.importers import Item
from tuner_service.runtime.cases import make_case
from tuner_service.tuning import scheduler

HERE = {"device": "local-sync"}


def test_one_total_budget_serves_our_build_and_the_users_own(tmp_path):
    nodes = [
        helper.make_node("Conv", ["x", "w3"], ["a"], group=2),
        helper.make_node("Relu", ["a"], ["y"]),
    ]
    path = networks.save(tmp_path / "net.onnx", nodes)
    assert len(tune_model(path, total_budget=900, max_trials=1, **HERE).results) == 1
    untuned = tuner("spec", path, "-o", tmp_path / "spec.mlir").stderr
    assert f"unmeasured on its target; `tuner tune {path} -o SPEC` tunes them" in untuned
    tuned = tune_model(path, total_budget=900, max_trials=1, output=tmp_path / "o.mlir", **HERE)
    convs = [result.item.conv for result in tuned.results]
    assert [conv.constant_filter for conv in convs] == [True, False]

    built = compile_model(path, strict=True, **HERE)
    assert [layer.winner.id for layer in built.layers] == [tuned.winners[0].id]

    # IREE's default leaves a grouped convolution scalar, so it loses beyond all noise.
    entries = tuned.winners[1].candidate.entries
    flags = tuner("spec", path, "-o", tmp_path / "spec.mlir").stdout.split()
    with open_model(path, {}, weights=True) as model:
        dumps = proof.flags(tmp_path / "dumps")
        run_compiler(
            [str(model.imported.path), *flags, *dumps, "--compile-to=executable-configurations"]
        )
    assert entries
    assert set(proof.uses(entries, tmp_path / "dumps")) == set(entries)


def test_a_search_that_gains_nothing_stops_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(scheduler, "_LEAST_PATIENCE", 0)
    monkeypatch.setattr(scheduler, "_LEAST_GAIN", 0.99)
    s, said = Sketch(), []
    model = s.model(s.conv(s.conv(s.input(1, 32, 20, 20), 48), 64))
    onnx.save(model, path := tmp_path / "m.onnx")
    tuned = tune_model(path, total_budget=3600, on_message=said.append, **HERE)
    assert len(tuned.winners) == 2
    assert sum(each.job.progress.trials for each in tuned.results) < 20
    assert said[-1].endswith("no layer has enough left to gain.")


def test_a_layer_that_tuning_did_not_reach_is_predicted(tmp_path):
    s = Sketch()
    onnx.save(s.model(s.conv(s.conv(s.input(1, 8, 9, 9), 16), 24)), path := tmp_path / "m.onnx")
    untuned = compile_model(path, **HERE)
    assert b"_16_24_9x9_k3x3" not in untuned.module
    first = untuned.layers[0].conv
    store(first, first_winner(first, untuned.target), untuned.target)
    built = compile_model(path, **HERE)
    assert [layer.status for layer in built.layers] == ["applied", "no_winner"]
    assert b"_16_24_9x9_k3x3" in built.module


def test_a_layer_with_unsigned_results_is_tuned():
    layer = conv(input_layout="NHWC", output_layout="NHWC", constant_filter=True, **quantization(0))
    assert make_case(layer, real=True).expected.max() > 127
    (result,) = tune_model([Item(layer)], max_trials=1, **HERE).results
    assert (result.winner.status, result.winner.default_status) == ("tuned", "ok")
