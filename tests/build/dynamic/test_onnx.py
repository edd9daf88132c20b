import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from onnx import numpy_helper

from tests.build.memory import freed_in_calls
from tests.build.winners import first_winner, store
from tests.compiler.running import machine
from tuner_service import compile_model
from tuner_service.backends.devices import attach
from tuner_service.build.layers import flags_for, imported_layers, layers_to_tune, planned_layers
from tuner_service.errors import TunerError
from tuner_service.importers import read_file
from tuner_service.listener import Listener

W = np.random.default_rng(0).standard_normal((16, 8, 3), np.float32)


def saved(folder, text):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> net {text}')
    model.graph.initializer.append(numpy_helper.from_array(W, "w"))
    onnx.save(model, path := folder / "m.onnx")
    return path


def assert_right(path, module, *cases):
    device, rng = machine("local-sync"), np.random.default_rng(1)
    program, session = device.load(module, "net"), onnxruntime.InferenceSession(path)
    for shapes in cases:
        names = (each.name for each in session.get_inputs())
        inputs = {n: rng.standard_normal(s, np.float32) for n, s in zip(names, shapes, strict=True)}
        program.bind([device.upload(values, "f32") for values in inputs.values()])
        for view, expected in zip(program.call(), session.run(None, inputs), strict=True):
            np.testing.assert_allclose(device.download(view), expected, atol=1e-4, strict=True)


BATCHED = """(float[batch,8,9] x, float[16,1] scale) => (float[batch,16,7] y, float[7,batch] z) {
  a = Conv(x, w) y = Mul(a, scale) b = ReduceMax<axes = [1], keepdims = 0>(y) z = Transpose(b) }"""


def test_listed_sizes_get_functions_of_their_own(tmp_path):
    path, said = saved(tmp_path, BATCHED), []
    options = {"dims": {"batch": [4, 2]}, "accept": "predicted", "on_message": said.append}
    built = compile_model(path, device="local-sync", **options)
    found = [(each.conv.batch, each.conv.constant_filter, each.status) for each in built.layers]
    assert (found, said) == ([(2, True, "unmeasured"), (4, True, "unmeasured")], [])
    assert_right(path, built.module, *([(n, 8, 9), (16, 1)] for n in (1, 2, 4, 7, 10)))


def test_a_winner_at_typical_sizes_serves_every_size(tmp_path):
    text = "(float[n,8,t] x) => (float[n,16,m] y, float[n,16,m] z) { y = Conv(x, w) z = Neg(y) }"
    path, target = saved(tmp_path, text), attach("local-sync").target
    listener = Listener((said := []).append)
    (item,) = layers_to_tune([path], lambda: target, flags_for([], []), {}, False, listener).items
    assert "is tuned at typical sizes" in said[0]
    assert (item.conv.batch, item.conv.input_size) == (1, (128,))
    store(item.conv, first_winner(item.conv, target, lambda knobs: knobs["staged"]), target)
    built = compile_model(path, device="local-sync", strict=True)
    assert [(each.conv, each.status) for each in built.layers] == [(item.conv, "applied")]
    assert_right(path, built.module, [(1, 8, 3)], [(3, 8, 200)])
    with pytest.raises(TunerError, match="its input is smaller than its window"):
        built.load()(np.zeros((1, 8, 2), np.float32))


def test_each_listed_size_is_tuned(tmp_path):
    path, dims = saved(tmp_path, BATCHED), {"batch": [1, 3]}
    target, flags = attach("local-sync").target, flags_for([], [])
    items = imported_layers([path], lambda: target, flags, dims, False, Listener(None)).items
    assert [item.conv.batch for item in items] == [1, 3]
    assert [item.conv.batch for item in planned_layers(path, dims).items] == [1, 3]
    assert [item.conv.batch for item in read_file(path, dims).items] == [1, 3]


def test_an_amd_gpu_takes_a_batch_as_listed_and_other_sizes_on_irees_code(tmp_path, emulated):
    emulated("gfx942")
    path, said = saved(tmp_path, "(float[n,8,9] x) => (float[n,16,7] y) { y = Conv(x, w) }"), []
    built = compile_model(path, device="hip://0", verify=True, on_message=said.append)
    assert any("an unlisted size of n runs on IREE's own code" in line for line in said)
    assert [(each.conv.batch, each.conv.constant_filter) for each in built.layers] == [(1, True)]
    assert len(built.comparisons) == 2


def test_each_listed_size_is_verified_and_one_more(tmp_path):
    text = "(float[1,8,time] x) => (float[1,16,time] y) { y = Conv<pads = [1, 1]>(x, w) }"
    path, said = saved(tmp_path, text), []
    dims = {"time": [6, 10]}
    built = compile_model(path, device="local-sync", dims=dims, verify=True, on_message=said.append)
    assert [line for line in said if "IREE's own code" in line] == []
    assert [each.function for each in built.comparisons] == [
        "net at sizes [1, 8, 6]",
        "net at sizes [1, 8, 10]",
        "net at sizes [1, 8, 11]",
    ]
    assert_right(path, built.module, *([(1, 8, n)] for n in (6, 7, 10)))


def test_a_size_that_depends_on_the_data_leaves_the_model_planned(tmp_path):
    text = """(float[1,8,n] x) => (float[1,16,m] y) {
      zero = Constant<value = int64[1] {0}>() two = Constant<value = int64[1] {2}>()
      six = Constant<value = int64[1] {6}>() flat = Constant<value = int64[1] {-1}>()
      top = ReduceMax(x) whole = Cast<to = 7>(top) more = Reshape(whole, flat) end = Add(more, six)
      cut = Slice(x, zero, end, two) y = Conv(cut, w) }"""
    options = {"device": "local-sync", "dims": {"n": 12}, "accept": "predicted"}
    built = compile_model(path := saved(tmp_path, text), **options)
    assert ([each.status for each in built.layers], built.warnings) == (["unmeasured"], [])
    assert_right(path, built.module, [(1, 8, 12)], [(1, 8, 12)])


def test_conditions_and_tables_of_sizes_are_tensors_too(tmp_path):
    text = """(float[1,8,n] x) => (float[1,16,m] y, bool[3] flags, int64[2,3] table) {
      five = Constant<value = int64 {5}>() some = Constant<value = bool[3] {1, 1, 0}>()
      column = Constant<value = int64[2,1] {1, 2}>() shape = Shape(x) table = Mul(shape, column)
      long = Greater(shape, five) flags = Xor(long, some) y = Conv(x, w) }"""
    built = compile_model(saved(tmp_path, text), device="local-sync", accept="predicted")
    assert built.warnings == []
    for size in 4, 6:
        _, flags, table = built.load()(np.zeros((1, 8, size), np.float32))
        assert flags.tolist() == [True, False, size > 5]
        assert table.tolist() == [[1, 8, size], [2, 16, 2 * size]]


def test_kept_memory_grows_with_the_sizes(tmp_path, monkeypatch):
    freed = freed_in_calls(monkeypatch)
    text = """(float[b,8,h,n] x) => (float[b,16,1,1] y) {
      axis = Constant<value = int64[1] {2}>() flat = Unsqueeze(w, axis)
      wide = Conv(x, flat) pooled = MaxPool<kernel_shape = [2, 2]>(wide)
      y = GlobalAveragePool(pooled) }"""
    built = compile_model(path := saved(tmp_path, text), device="local-sync")
    shapes = (1, 8, 9, 9), (2, 8, 70, 61), (1, 8, 2, 4), (2, 8, 71, 61)
    assert_right(path, built.module, *([shape] for shape in shapes))
    assert freed == [0]
