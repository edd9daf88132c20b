"""What ONNX Runtime is asked, and where it is corrected. Nothing is compiled."""

import ml_dtypes
import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import numpy_helper

from tuner_service.build.verifying.expecting import expect
from tuner_service.errors import InputError


def saved(folder, text, opset=17, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}]> net {text}')
    model.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    onnx.save(model, path := folder / "m.onnx", save_as_external_data=True, size_threshold=100)
    return path


def ones(*shape):
    return np.ones(shape, np.float32)


IMAGE = "(float[batch,c,h,w] x) => (y) { y = Conv(x, k) }"
EVEN = """(float[1,3,n] x) => (y) {
  a = MaxPool<kernel_shape = [2], strides = [2]>(x) b = Concat<axis = 2>(a, a) y = Add(x, b) }"""
PAIR = "(float[1,n] a, float[1,m] b) => (y) { y = Add(a, b) }"


@pytest.mark.parametrize(
    ("text", "dims", "shapes", "tuned"),
    [
        (IMAGE, {}, [(1, 3, 32, 40), (3, 3, 37, 45)], 1),
        (IMAGE, {"batch": [1, 4], "h": 5, "w": 6}, [(1, 3, 5, 6), (4, 3, 5, 6), (5, 3, 5, 6)], 2),
        (EVEN, {}, [(1, 3, 32), (1, 3, 48)], 1),
        (EVEN, {"n": [4, 6]}, [(1, 3, 4), (1, 3, 6), (1, 3, 10)], 2),
        (PAIR, {}, [(1, 32), (1, 37)], 1),
    ],
)
def test_sizes_are_found_that_the_model_takes(tmp_path, text, dims, shapes, tuned):
    cases = expect(saved(tmp_path, text, k=ones(8, 3, 3, 3)), dims, []).cases
    assert [case.inputs[0].shape for case in cases] == shapes
    assert [case.tuned for case in cases] == [True] * tuned + [False] * (len(shapes) - tuned)


def test_a_model_that_takes_none_of_our_sizes_asks_for_them(tmp_path):
    path = saved(tmp_path, "(float[1,n] x) => (y) { y = MatMul(x, k) }", k=ones(77, 2))
    with pytest.raises(InputError, match=r"(?s)cannot run.*with n=32\. Give --input or --dim"):
        expect(path, {}, [])


def test_token_ids_reach_the_whole_table(tmp_path):
    path = saved(tmp_path, "(int64[1,500] x) => (y) { y = Gather(k, x) }", k=ones(20, 2))
    assert set(expect(path, {}, []).cases[0].inputs[0].flat) == set(range(20))


@pytest.mark.parametrize(
    ("inputs", "dims", "cause"),
    [
        ([ones(2, 3)], {}, r"'b' is missing; the model takes 'a': float32\[n,3\], 'b': uint8"),
        ([ones(2, 3), ones(4, 3)], {}, "its size 'n' is 4, but 2 in input 'a'"),
        ([ones(2, 3), ones(2, 3)], {"n": 4}, r"'a': expected float32\[4,3\]"),
        ([ones(2, 3), np.full((2, 3), 256)], {}, "'b' do not fit its type uint8"),
        ([ones(2, 3), ones(2, 3) / 2], {}, "'b' do not fit"),
    ],
)
def test_inputs_must_fit(tmp_path, inputs, dims, cause):
    text = "(float[n,3] a, uint8[n,3] b) => (y) { c = Cast<to = 1>(b) y = Add(a, c) }"
    with pytest.raises(InputError, match=cause):
        expect(saved(tmp_path, text), dims, inputs)


@pytest.mark.parametrize("opset", [11, 17])
def test_maxima_keep_nan_wherever_it_lies(tmp_path, opset):
    x = np.arange(36, dtype=np.float32).reshape(1, 6, 6)
    x[0, range(5), range(5)] = np.nan
    text = """(float[1,6,6] x) => (a, b, c, d) {
      a = ReduceMax<axes = [2]>(x) b = ReduceMin<axes = [2]>(x) c = GlobalMaxPool(x)
      d = MaxPool<kernel_shape = [3], strides = [3]>(x) }"""
    top, low = x.max(2, keepdims=True), x.min(2, keepdims=True)
    (got,) = expect(saved(tmp_path, text, opset), {}, [x]).outputs
    np.testing.assert_equal(got, [top, low, top, x.reshape(1, 6, 2, 3).max(3)])


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_products_of_bytes_do_not_saturate(tmp_path, dtype):
    text = f"""({dtype}[2,64] x) => (y, z) {{
      y = MatMulInteger(x, k) z = QLinearMatMul(x, one, zero, k, one, centre, step, zero) }}"""
    x, k = np.full((2, 64), np.iinfo(dtype).max, dtype), np.full((64, 8), 127, np.int8)
    scales = {"one": ones(), "step": ones() * 2**14}
    zeros = {"zero": np.zeros((), dtype), "centre": np.zeros((), np.int8)}
    ((y, z),) = expect(saved(tmp_path, text, k=k, **scales, **zeros), {}, [x]).outputs
    np.testing.assert_equal([y, z], [sums := x.astype(int) @ k, np.rint(sums / 2**14)])
    assert z.dtype == dtype


def test_bfloat16_is_computed_in_f32(tmp_path):
    k = np.full((4, 4, 5), 0.5, ml_dtypes.bfloat16)
    found = expect(
        saved(tmp_path, "(bfloat16[1,4,5] x) => (y) { y = Conv(x, k) }", 22, k=k), {}, []
    )
    assert (found.tolerance, found.cases[0].arguments[0].dtype) == (0.125, "bfloat16")
    np.testing.assert_allclose(found.outputs[0][0], found.cases[0].inputs[0].sum() / 2, 1e-5)
