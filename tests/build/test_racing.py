"""A model's fusions and the ops between its layers are raced, and builds follow the choices."""

import re
from contextlib import closing
from dataclasses import replace

import onnx
import pytest

from tests.backends.cpu.widths import AVX2, runnable
from tests.build.winners import first_winner, service_down, store
from tests.graph import attentions
from tests.graph.sketch import Sketch, assert_close, run
from tuner_service import compile_model, tune_model
from tuner_service.backends import backend_of, make_space
from tuner_service.backends.devices import attach
from tuner_service.build.applying import build_plain
from tuner_service.build.layers import planned_layers
from tuner_service.build.lowering.kernels import Kernels
from tuner_service.build.racing import races, variants
from tuner_service.build.winners import choices_of
from tuner_service.connection import open_database
from tuner_service.graph.subgraphs import key_of, unpickled
from tuner_service.records import DEFAULT, Choice, Pins

HERE = {"device": "local-sync"}


def block(s):
    """What passes between its layers outgrows any L2 cache."""
    x = s("Transpose", s.input(1, 61, 96, 8), perm=[0, 3, 1, 2])
    wide = s.conv(s("Relu", s.conv(x, 96, 1)), 96, group=96)
    return s("Transpose", s.conv(wide, 8, 1), perm=[0, 2, 3, 1])


def attention(s):
    return attentions.projected(s, tokens=150, heads=3, depth=36)


def reflected(s):
    x = s("Transpose", s.input(1, 40, 40, 24), perm=[0, 3, 1, 2])
    padded = s("Pad", x, [0, 0, 1, 1] * 2, mode="reflect")
    return s("Transpose", s.conv(padded, 24, pads=[0] * 4), perm=[0, 2, 3, 1])


def saved(folder, network):
    model = (s := Sketch()).model(network(s))
    onnx.save(model, path := folder / "m.onnx")
    (subgraph,) = planned_layers(path, {}).subgraphs
    return (
        path,
        subgraph,
        lambda built: assert_close(list(built.load().run(s.feed).values()), run(model, s.feed)),
    )


def stored(subgraph):
    with closing(open_database()) as service:
        return choices_of(service, attach("local-sync").target, [subgraph.key])


@pytest.fixture
def slow_prediction(monkeypatch):
    timed = races._Race._timed

    def slowed(self, modules):
        predicted, *others = timed(self, modules)
        samples = [x._replace(seconds=10 * x.seconds) for x in predicted.samples]
        return [replace(predicted, samples=samples), *others]

    monkeypatch.setattr(races._Race, "_timed", slowed)
    monkeypatch.setattr(races, "is_settled", lambda *_: True)  # Other tests keep the host busy.


@pytest.mark.thorough(keep=1)
@pytest.mark.parametrize("network", [block, attention, reflected])
def test_a_faster_variant_is_stored_and_built(tmp_path, slow_prediction, network):
    path, subgraph, check = saved(tmp_path, network)
    said = []
    predicted = compile_model(path, accept="predicted", **HERE)
    for layer in predicted.layers:
        store(layer.conv, first_winner(layer.conv, predicted.target), predicted.target)
    assert tune_model(path, max_trials=2, on_message=said.append, **HERE).warnings == []
    assert any("1 of 1 raced; 1 gained, by" in line for line in said)
    (choice,) = stored(subgraph)
    assert choice.knobs and choice.speedup > 2
    check(built := compile_model(path, strict=True, **HERE))
    assert built.module != predicted.module
    tune_model(path, on_message=(again := []).append, **HERE)
    assert not any("raced" in line for line in again)


def test_a_variant_that_differs_from_irees_result_is_refused(
    tmp_path, slow_prediction, monkeypatch
):
    path, subgraph, _ = saved(tmp_path, reflected)
    call = races._Race._call

    def with_other_weights(self, name, *arguments):
        found = call(self, name, *arguments)
        for _, mlir in found[1:] if name == "lowered" else ():
            mlir.deferred.file.write_bytes(bytes(mlir.deferred.file.stat().st_size))
        return found

    monkeypatch.setattr(races._Race, "_call", with_other_weights)
    (warning,) = tune_model(path, max_trials=1, **HERE).warnings
    assert "keeps its predicted kernels: the result of a faster variant is off by" in warning
    assert stored(subgraph) == []


@pytest.mark.thorough(keep=1)
@pytest.mark.parametrize("network", [block, attention])
def test_every_variant_is_right_on_three_threads(tmp_path, network):
    target, (_, subgraph, _) = runnable(AVX2, 3), saved(tmp_path, network)
    spaces = {conv.key: make_space(conv, target) for conv in subgraph.convs}
    kernels = Kernels({k: x.candidate(x.points[0]) for k, x in spaces.items()}, {}, Pins())
    right = build_plain(variants.reference(subgraph, target, kernels, tmp_path), target)
    assert b"kernel_" not in right.read_bytes()
    found = variants.lowered(subgraph, target, kernels, 7, tmp_path)
    assert len(found) == 8
    for variant, mlir in found:
        off = variants.difference(
            subgraph, right, build_plain(mlir, target), attach("local-task").found
        )
        assert off < 1e-5, variant


def test_a_build_follows_current_choices_also_while_the_service_is_down(tmp_path, monkeypatch):
    (path, subgraph, check), target = saved(tmp_path, block), attach("local-sync").target
    store(subgraph.convs[0], first_winner(subgraph.convs[0], target), target)
    whole, *_ = keys = list(map(key_of, unpickled(subgraph)[1]))
    apart, generator = dict.fromkeys(keys, DEFAULT.knobs), backend_of(target).generator

    def bands(knobs, generator):
        with closing(open_database()) as service:
            service.store_choice(target, Choice(subgraph.key, "", generator, knobs))
        return re.findall(rb"_bands_\w+", compile_model(path, **HERE).module)[:1]

    assert bands(apart, generator - 1) == [b"_bands_8_96_96_8"]
    assert bands({whole: {"band": "%0 = no point"}}, generator) == [b"_bands_8_96_96_8"]
    assert bands({whole: DEFAULT.knobs}, generator) == [b"_bands_8_96_96"]
    assert bands(apart, generator) == []
    with service_down() as environment:
        monkeypatch.setenv("TUNER_SERVER", environment["TUNER_SERVER"])
        check(built := compile_model(path, **HERE))
    assert b"_bands_" not in built.module and b"_depthwise_" in built.module
