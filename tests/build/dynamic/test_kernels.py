"""One module on generated kernels, called at sizes that leave every kind of remainder."""

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import QuantType, quantize_static

from tests.backends.cpu.widths import AVX2, AVX512, runnable
from tests.compiler.running import machine
from tests.graph.quantized.test_plans import Samples
from tests.graph.sketch import Sketch, assert_close, run
from tuner_service import compile_model
from tuner_service.build import building


def images(s):
    x = s("Relu", s.conv(s.input(1, 3, 20, 20), 32, strides=[2, 2]))
    x = s("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = s("Relu", s("Add", s.conv(x, 32), x))
    thin = s.conv(s.conv(s("LeakyRelu", x), 32, 5, group=32), 20, 1)
    wide = s("Resize", s("Concat", thin, x, axis=1), "", np.float32([1, 1, 2, 2]), mode="linear")
    smooth = s("AveragePool", x, kernel_shape=[3, 3], pads=[1] * 4)
    classes = s("Gemm", s("Flatten", s("GlobalAveragePool", thin)), s.random(20, 10))
    sizes = [(1, 3, 1, 1), (2, 3, 19, 45), (3, 3, 57, 301), (1, 3, 240, 7)]
    return [wide, smooth, classes], ["batch", 3, "height", "width"], sizes


def audio(s):
    x = s.conv(s.input(1, 12, 20), 40, 5, dilations=[3], pads=[6, 6])
    x = s("InstanceNormalization", x, s.random(40), s.random(40))
    longer = s.conv(s("Tanh", x), 16, 7, "ConvTranspose", strides=[3], pads=[2, 2])
    doubled = s.conv(x, 40, 3, "ConvTranspose", strides=[2], group=40, output_padding=[1])
    weights = s.random(2, 64, 40) / 6, s.random(2, 64, 16) / 4
    steps = s("Transpose", x, perm=[2, 0, 1])
    states = s("LSTM", steps, *weights, hidden_size=16, direction="bidirectional")
    sizes = [(1, 12, 2), (2, 12, 23), (1, 12, 1001)]
    return [s.conv(longer, 1, 7), doubled, states], ["batch", 12, "length"], sizes


def sequences(s):
    """Wide enough for threads to share a step, and from batch 1 up to several tiles of rows."""
    x, size = s.input(5, 1, 8), 160
    weights = s.random(2, 4 * size, 8), s.random(2, 4 * size, size) / 13
    outputs = s("LSTM", x, *weights, outputs=3, hidden_size=size, direction="bidirectional")
    weights = s.random(1, 3 * 40, 8), s.random(1, 3 * 40, 40) / 6
    outputs.append(s("GRU", x, *weights, hidden_size=40, linear_before_reset=1))
    return outputs, ["length", "batch", 8], [(1, 1, 8), (300, 1, 8), (9, 2, 8), (40, 23, 8)]


def text(s):
    x = s("LayerNormalization", s.input(1, 9, 48), s.random(48), s.random(48))
    split = (s("Reshape", s("MatMul", x, s.random(48, 48) / 7), [0, 0, 3, 16]) for _ in range(3))
    orders = [0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]
    q, k, v = (s("Transpose", each, perm=order) for each, order in zip(split, orders, strict=True))
    mask = s("Unsqueeze", s("ReduceMean", x, [2], keepdims=0), [1, 2])
    mixed = s("MatMul", s("Softmax", s("Add", s("Mul", s("MatMul", q, k), 0.25), mask)), v)
    mixed = s("Reshape", s("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, 48])
    y = s("Gelu", s("Add", s("MatMul", mixed, s.random(48, 70) / 7), s.random(70)))
    alike = s("Softmax", s("MatMul", y, s("Transpose", y, perm=[0, 2, 1])))
    sizes = [(1, 1, 48), (1, 7, 48), (3, 35, 48), (2, 203, 48)]
    return [y, alike, s("ReduceSum", alike, [1])], ["batch", "length", 48], sizes


def saved(folder, model, names):
    for dim, name in zip(model.graph.input[0].type.tensor_type.shape.dim, names, strict=True):
        if isinstance(name, str):
            dim.dim_param = name
    onnx.save(model, path := folder / "m.onnx")
    return path


def results(path, target, monkeypatch, inputs):
    monkeypatch.setattr(building, "named_target", lambda *_: target)
    built = compile_model(path, target=target.id, accept="predicted", strict=True)
    assert [each for each in built.warnings if "in floats" not in each] == []
    device = machine("local-task" if target.threads > 1 else "local-sync")
    program = device.load(built.module, "net")
    for x in inputs:
        program.bind([device.upload(x, "f32")])
        yield x, list(map(device.download, program.call()))


@pytest.mark.thorough(keep=1)
@pytest.mark.parametrize(("arch", "threads"), [(AVX512, 1), (AVX2, 3)])
class TestAnySize:
    def check(self, network, target, folder, monkeypatch):
        outputs, names, sizes = network(s := Sketch())
        path = saved(folder, model := s.model(*outputs), names)
        for x, got in results(path, target, monkeypatch, (s.random(*each) for each in sizes)):
            assert_close(got, run(model, {"x0": x}))

    def test_images(self, arch, threads, tmp_path, monkeypatch):
        self.check(images, runnable(arch, threads), tmp_path, monkeypatch)

    def test_audio(self, arch, threads, tmp_path, monkeypatch):
        self.check(audio, runnable(arch, threads), tmp_path, monkeypatch)

    def test_sequences(self, arch, threads, tmp_path, monkeypatch):
        self.check(sequences, runnable(arch, threads), tmp_path, monkeypatch)

    def test_text(self, arch, threads, tmp_path, monkeypatch):
        self.check(text, runnable(arch, threads), tmp_path, monkeypatch)

    def test_bytes(self, arch, threads, tmp_path, monkeypatch):
        s = Sketch()
        x = s("Relu", s.conv(s.input(1, 3, 20, 20), 18, strides=[2, 2]))
        x = s.conv(s("Relu", s.conv(s.conv(x, 18, group=18), 24)), 8, 1)
        path = saved(tmp_path, onnx.shape_inference.infer_shapes(s.model(x)), ["n", 3, "h", "w"])
        types = {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QInt8}
        quantize_static(path, path, Samples(s.feed), **types)
        inputs = (s.random(*each) for each in [(1, 3, 1, 2), (2, 3, 37, 75)])
        for x, (got,) in results(path, runnable(arch, threads), monkeypatch, inputs):
            (expected,) = run(onnx.load(path), {"x0": x})
            # A sum near a tie may round either way.
            assert np.mean(np.abs(got - expected) > 1e-4) < 0.02
