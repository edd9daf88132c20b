"""What lies between a plan's layers runs on the back end's kernels."""

import re

import numpy as np
import onnx
import pytest

from tests.backends.cpu.widths import AVX2, runnable
from tests.build.memory import freed_in_calls
from tests.build.test_planned import built_right
from tests.compiler.running import machine
from tests.graph import attentions
from tests.graph.sketch import Sketch, assert_close, run
from tuner_service import compile_model
from tuner_service.build import building


def test_a_cpu_runs_each_kind_on_its_own_kernel(tmp_path):
    s = Sketch()
    x = s("Transpose", last := s.input(2, 7, 9, 12), perm=[0, 3, 1, 2])
    most = s("MaxPool", x, kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 1, 0], ceil_mode=1)
    grouped = s("Reshape", x, [2, 3, -1])
    grouped = s("InstanceNormalization", grouped, s.random(3), s.random(3))
    outputs = [
        s("Concat", most, s.conv(most, 4, 1), axis=1),
        s("GlobalAveragePool", x),
        s("Resize", x, "", np.float32([1, 1, 2, 1.5]), mode="linear"),
        s("Mul", s("Reshape", grouped, [2, 12, 7, 9]), s.random(12, 1, 1)),
        s("Softmax", s("LayerNormalization", last, s.random(12))),
        attentions.guarded_against_blind_queries(s),
        attentions.across_channels_first(s),
    ]
    module = built_right(tmp_path, s, s.model(*outputs), accept="predicted").module
    kinds = "pool concat mean resample normalize softmax attention transpose"
    assert [kind for kind in kinds.split() if f"_{kind}\0".encode() not in module] == []
    assert len(set(re.findall(rb"kernel_\w+_normalize\0", module))) == 2


@pytest.mark.parametrize("threads", [1, 3])
def test_attention_stages_heads_of_any_length(tmp_path, monkeypatch, threads):
    s, target = Sketch(), runnable(AVX2, threads)
    model = s.model(attentions.projected(s, heads=4, depth=20))
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "tokens"
    onnx.save(model, path := tmp_path / "m.onnx")
    monkeypatch.setattr(building, "named_target", lambda *_: target)
    built = compile_model(path, target=target.id, accept="predicted", strict=True)
    assert (built.warnings, [layer.conv.out_channels for layer in built.layers]) == ([], [240])
    program = (device := machine("local-task")).load(built.module, "net")
    for x in (s.random(2, tokens, 12) for tokens in (1, 31, 230)):
        program.bind([device.upload(x, "f32")])
        assert_close(list(map(device.download, program.call())), run(model, {"x0": x}))


@pytest.mark.thorough(keep=1)
@pytest.mark.parametrize("uri", ["local-sync", "local-task"])
def test_a_model_keeps_its_temporary_memory_between_calls(tmp_path, monkeypatch, uri):
    s, left = Sketch(), freed_in_calls(monkeypatch)
    model = s.model(s("GlobalAveragePool", s("Relu", s.conv(s.input(1, 3, 64, 64), 16, 1))))
    onnx.save(model, path := tmp_path / "m.onnx")
    built = compile_model(path, device=uri, accept="predicted")
    assert (left, built.warnings, built.layers[0].status) == ([0], [], "unmeasured")
    for device in map(machine, ("local-sync", "local-task")):
        program, arguments, results = (
            device.load(built.module, "net"),
            s.random(2, 1, 3, 64, 64),
            [],
        )
        for x in arguments:
            program.bind([device.upload(x, "f32")])
            results += program.call()
        expected = [run(model, {"x0": x})[0] for x in arguments]
        assert_close(list(map(device.download, results)), expected)


@pytest.mark.parametrize("batch", [1, 8])
def test_threads_share_a_recurrence_and_need_not_run_together(tmp_path, monkeypatch, batch):
    """`local-sync` runs one workgroup after another."""
    s, size, target = Sketch(), 176, runnable(AVX2, 3)
    weights = s.random(2, 4 * size, 3), s.random(2, 4 * size, size) / 13
    y = s("LSTM", s.input(60, batch, 3), *weights, hidden_size=size, direction="bidirectional")
    onnx.save(model := s.model(y), path := tmp_path / "m.onnx")
    monkeypatch.setattr(building, "named_target", lambda *_: target)
    built = compile_model(path, target=target.id, accept="predicted", strict=True)
    for device in map(machine, ("local-sync", "local-task")):
        program = device.load(built.module, "net")
        for x in s.random(10, 60, batch, 3):
            program.bind([device.upload(x, "f32")])
            assert_close(list(map(device.download, program.call())), run(model, {"x0": x}))


def test_recurrences_run_on_their_kernel(tmp_path):
    s = Sketch()
    x, both = s.input(4, 2, 3), {"hidden_size": 6, "direction": "bidirectional"}
    weights = s.random(2, 24, 3), s.random(2, 24, 6), s.random(2, 48)
    outputs = s("LSTM", x, *weights, "", s.input(2, 2, 6), s.random(2, 2, 6), outputs=3, **both)
    weights = s.random(1, 96, 3), s.random(1, 96, 32) / 4, s.random(1, 192)
    outputs += s("GRU", x, *weights, outputs=2, hidden_size=32, linear_before_reset=1)
    module = built_right(tmp_path, s, s.model(*outputs)).module
    assert b"_recurrence\0" in module
