"""Planned models, built and run."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest

from tests.build import networks
from tests.build.winners import first_winner, store, store_for
from tests.compiler.running import machine
from tests.graph import attentions
from tests.graph.random_graphs import random_graph
from tests.graph.sketch import Sketch, assert_close, run
from tests.support import conv
from tuner_service import compile_model
from tuner_service.backends import make_space, make_target
from tuner_service.backends.devices import attach
from tuner_service.build.guesses import guesses_for
from tuner_service.build.mlir import Mlir
from tuner_service.build.model import Model, open_model
from tuner_service.build.winners import Stored
from tuner_service.errors import InputError
from tuner_service.listener import Listener
from tuner_service.records import DEFAULT, Fault, Finalist, Pins, Timing

HERE = {"device": "local-sync"}


def built_right(folder, s, model, **options):
    onnx.save(model, path := folder / "m.onnx")
    built, device = compile_model(path, **HERE, **options), machine("local-sync")
    program = device.load(built.module, model.graph.name)
    program.bind([device.upload(x, "f32") for x in s.feed.values()])
    assert_close([device.download(each) for each in program.call()], run(model, s.feed))
    assert built.warnings == []
    return built


def block(s, size=6):
    x = s("Relu", s.conv(s.input(1, 3, size, size), 16))
    y = s("Relu", s("Add", x, s.conv(s("LeakyRelu", x), 16)))
    return s.conv(y, 8, 2, "ConvTranspose", strides=[2, 2], pads=[0] * 4)


def test_a_predicted_build_equals_onnx_runtime(tmp_path):
    s, outputs = random_graph(3, steps=10)
    x = s.conv(argument := s.input(1, 3, 5, 5), 4)
    unknown = s("Where", s("Greater", x, 0.0), s("Softplus", x), s("CumSum", x, np.int64(1)))
    outputs += [unknown, x, s("Identity", x), s("Identity", argument), s("Neg", s.random(7))]
    model = s.model(*outputs, name='a "name"\\')
    built = built_right(tmp_path, s, model, accept="predicted", strict=True)
    assert {(x.status, x.match, x.speedup) for x in built.layers} == {
        ("unmeasured", "predicted", None)
    }


def test_each_layer_takes_the_best_that_is_stored(tmp_path):
    s, target = Sketch(), attach("local-sync").target
    onnx.save(model := s.model(block(s)), path := tmp_path / "m.onnx")
    with open_model(path, {}, weights=False) as opened:
        first, second, third = opened.plan.layers
    wider = replace(target, threads=4)
    for problem, where in (first.conv, target), (second.node, target), (third.conv, wider):
        store(problem, first_winner(problem, where), where)
    built = built_right(tmp_path, s, model, accept="nearest")
    assert [x.conv.key for x in built.layers] == [x.conv.key for x in (first, second, third)]
    assert [x.status for x in built.layers] == ["applied", "unmeasured", "unmeasured"]
    assert built.layers[2].match == "nearest"


def test_a_layer_takes_the_knobs_that_won_unfused():
    layouts = {"input_layout": "NHWC", "output_layout": "NHWC", "constant_filter": True}
    layer, target = conv(in_channels=32, out_channels=32, **layouts), make_target("znver3")
    first, *others = make_space(layer, target).points[:9]
    knobs = next(each for each in reversed(others) if each["pipeline"] == first["pipeline"])

    def taken(knobs):
        guess = guesses_for(
            target, [layer], Stored(), "exact", Pins(), Listener(), {layer.key: knobs}
        )
        return guess[layer.key].candidate.knobs, guess[layer.key].match

    assert taken(knobs) == (knobs, "nearest")
    assert taken({"pipeline": "AFamilyThatIsGone"}) == (first, "predicted")


def test_winners_of_the_imported_ops_still_pass_strict(tmp_path):
    s = Sketch()
    padded = s("Pad", s.input(1, 4, 6, 6), [0, 0, 1, 1, 0, 0, 1, 1])
    outputs = block(s), s.conv(s.input(1, 4, 5, 5, 5), 8), s.conv(padded, 8, pads=[0] * 4)
    onnx.save(onnx.shape_inference.infer_shapes(s.model(*outputs)), path := tmp_path / "m.onnx")
    importer = sys.executable, "-m", "iree.compiler.tools.import_onnx"
    subprocess.run([*importer, path, "-o", tmp_path / "m.mlir"], check=True)
    store_for(tmp_path / "m.mlir", attach("local-sync").target)
    built = compile_model(path, strict=True, **HERE)
    assert [x.status for x in built.layers] == ["unmeasured"] * 5


def test_each_level_takes_in_those_before_it():
    layouts = {"input_layout": "NHWC", "output_layout": "NHWC", "constant_filter": True}
    old, near, similar, new = (conv(out_channels=n, **layouts) for n in (8, 16, 24, 32))
    target = make_target("znver3")
    for problem, where in [
        (old, replace(target, compiler="3.1.0")),
        (near, make_target("haswell")),
        (replace(similar, batch=7), target),
        (new, make_target("znver4")),
    ]:
        store(problem, first_winner(problem, where), where)

    def matches(accept, convs=(old, near, similar, new), faults={}):  # noqa: B006
        found = guesses_for(
            target, convs, Stored({}, faults), accept, Pins(), Listener(said.append)
        )
        return [found[c.key].match if c.key in found else None for c in convs]

    said = []
    assert matches("exact") == [None] * 4
    assert matches("stale") == ["stale", None, None, None]
    assert ["iree3.1.0: --accept stale" in said[0], "haswell" in said[1]] == [True, True]
    assert matches("predicted") == ["stale", "nearest", "nearest", "predicted"]
    failed = Fault("wrong result", [first_winner(old, target).candidate.knobs])
    assert matches("stale", [old], {old.key: failed}) == [None]


def test_a_model_is_built_for_a_cpu_that_is_not_here(tmp_path):
    s = Sketch()
    onnx.save(s.model(s("Relu", s.conv(s.input(1, 3, 6, 6), 8))), path := tmp_path / "m.onnx")
    built = compile_model(path, target="neoverse-n1", threads=4, accept="predicted")
    assert (built.target.isa, built.target.threads, built.warnings) == ("neon", 4, [])
    assert [layer.status for layer in built.layers] == ["unmeasured"]
    with pytest.raises(InputError, match="--threads: needs --target"):
        compile_model(path, threads=4)


def test_a_gpu_runs_the_plan(tmp_path, emulated):
    emulated("sm_80")
    s = Sketch()
    pooled = s("MaxPool", block(s, 4), kernel_shape=[2, 2])
    recurrent = s("LSTM", s.input(3, 2, 4), s.random(1, 8, 4), s.random(1, 8, 2), hidden_size=2)
    recurrent = s("Reshape", recurrent, [3, 2, 2])
    recurrent = s("GRU", recurrent, *s.random(2, 1, 6, 2), hidden_size=2, linear_before_reset=1)
    model = s.model(pooled, attentions.biased_and_causal(s), recurrent)
    onnx.save(model, path := tmp_path / "m.onnx")
    built = compile_model(path, device="cuda://0", verify=True)
    directions = [layer.conv.direction for layer in built.layers if not layer.product]
    assert directions == ["fwd", "fwd", "dgrad"]
    assert built.comparisons[0].difference < 1e-5


def test_a_plan_that_fails_gives_way_to_the_imported_model(tmp_path, monkeypatch):
    def lowered(model, *_, **__):
        (mlir := tmp_path / "plan.mlir").write_text("no.such_op")
        return Mlir(model.path, mlir, tmp_path), set()

    monkeypatch.setattr(Model, "lowered", lowered)
    built = compile_model(networks.single(tmp_path / "m.onnx", "Relu"), **HERE)
    assert "built op by op, since its plan failed" in built.warnings[-1]
    machine("local-sync").load(built.module, "net")


@pytest.mark.parametrize(
    ("settled", "rival_us", "status"),
    [(True, 3, "default_wins"), (False, 3, "unmeasured"), (True, 1.9, "unmeasured")],
)
@pytest.mark.thorough(keep=2)
def test_only_a_default_that_beat_our_kernel_takes_its_place(tmp_path, settled, rival_us, status):
    def lost(winner):
        time = winner.baseline
        raced = (
            Finalist(DEFAULT.knobs, time),
            Finalist(winner.candidate.knobs, Timing(rival_us, 0, 5)),
        )
        fields = {"candidate": DEFAULT, "best": time, "settled": settled, "finalists": raced}
        return replace(winner, status="default_wins", **fields)

    s = Sketch()
    onnx.save(s.model(s("Relu", s.conv(s.input(1, 3, 6, 6), 8))), path := tmp_path / "m.onnx")
    store_for(path, attach("local-sync").target, lost)
    built = compile_model(path, **HERE)
    assert [layer.status for layer in built.layers] == [status]
    assert (b"direct_3_8" in built.module) == (status == "unmeasured")
