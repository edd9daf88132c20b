"""Kinds of node and of data that a build once got wrong."""

import json

import numpy as np
import onnx
import pytest
import torch
from onnx.reference import ReferenceEvaluator

from tests.graph.onnx_ops import lowered
from tests.graph.onnx_ops.running import built, results
from tests.graph.onnx_ops.written import (
    assert_alike,
    by_a_build,
    by_onnx_runtime,
    model_of,
    normal,
    values,
)
from tests.graph.sketch import Sketch, assert_close, run
from tests.support import SHARED


def with_odd_values(array):
    array = array.copy()
    array[0, :, :3, :3], array[0, ::2, -1, -1], array[0, 1, 4, 1] = -np.inf, np.nan, np.inf
    return array


def test_exact_counts_and_quotients_stay_exact():
    text = """
        count = ReduceSum<keepdims=0>(ones, one)  mean = ReduceMean<keepdims=0>(rows, one)
        channels = Transpose<perm=[0, 3, 1, 2]>(pixels)
        window = AveragePool<kernel_shape=[7, 7], strides=[1, 2]>(channels)
        sums = Conv(channels, w)  by_41 = Div(sums, many)
        more = Conv(channels, other)  by_3 = Div(more, three)"""
    given = {
        "ones": np.tri(101, 100, -1, "f4"),
        "rows": np.arange(1, 50, dtype="f4").repeat(41).reshape(49, 41),
        "pixels": np.tile(np.arange(1, 9, dtype="f4"), (1, 8, 9, 1)),
    }
    w = np.rint(3 * normal(8, 8, 1, 1))
    constants = {"one": [1], "w": 41 * w, "other": 3 * w + np.roll(w, 1, 1) - w, "many": 41.0}
    model = model_of(text, given, constants | {"three": 3.0})
    (got,), expected = by_a_build(model, given), by_onnx_runtime(model, given)
    np.testing.assert_array_equal(got["count"], np.arange(101))
    np.testing.assert_array_equal(got["mean"], np.arange(1, 50))
    np.testing.assert_array_equal(got["window"][0, :, 0, 0], given["pixels"][0, 0, 0])
    for name in "by_41", "by_3":
        exact = expected[name] % 1 == 0
        assert exact.any()
        np.testing.assert_array_equal(got[name][exact], expected[name][exact])


ACTIVATIONS = {
    "Sigmoid": torch.sigmoid,
    "Tanh": torch.tanh,
    "Gelu": torch.nn.functional.gelu,
    'Gelu<approximate="tanh">': lambda x: torch.nn.functional.gelu(x, approximate="tanh"),
    "Swish": torch.nn.functional.silu,
}


def test_infinities_nans_and_far_arguments_are_as_in_pytorch():
    text = """
        x = Transpose<perm=[0, 3, 1, 2]>(pixels)
        pooled = MaxPool<kernel_shape=[2, 2]>(x)  most = ReduceMax(x, two)
        least = ReduceMin(x, two)
        greater = Max(x, half)  shares = Softmax(pixels)  bounded = Clip(x, "", largest)
        sine = Sin(angles)  cosine = Cos(angles)  raised = Pow(bases, exponents)
        up = ConvTranspose<strides=[2, 2, 2]>(volume, cube)"""
    for place, op in enumerate(ACTIVATIONS):
        text += f" sums{place} = MatMul(far, gain{place})  layer{place} = {op}(sums{place})"
        text += f" alone{place} = {op}(far)"
    far = np.float32([-np.inf, -1e35, -200, -3, -1e-9, 0, 1e-6, 2, 200, 1e35, np.inf, np.nan])
    numbers = np.float32([0, 1, -1, 2, -2, 3, 0.5, -2.5, 65, np.inf, -np.inf, np.nan])
    volume = np.ones((1, 2, 3, 2, 2), "f4")
    volume[0, 0, 1, 0, 0] = np.inf
    given = {
        "pixels": with_odd_values(normal(1, 8, 6, 6)).transpose(0, 2, 3, 1).copy(),
        "far": far[:, None],
        "angles": np.concatenate([far, normal(300) * 10 ** np.linspace(-3, 37, 300, dtype="f4")]),
        "bases": numbers[:, None],
        "exponents": numbers,
        "volume": volume,
    }
    constants = {"two": [2], "half": 0.5, "largest": np.finfo("f4").max}
    constants |= {f"gain{i}": np.ones((1, 8 + i)) for i in range(len(ACTIVATIONS))}
    constants["cube"] = np.abs(normal(2, 3, 3, 2, 2))
    (got,) = by_a_build(model_of(text, given, constants, opset=24), given)
    pixels, far, angles, bases, exponents, volume = map(torch.tensor, given.values())
    x = pixels.permute(0, 3, 1, 2)
    expected = {
        "pooled": torch.max_pool2d(x, 2, 1),
        "most": x.amax(2, keepdim=True),
        "least": x.amin(2, keepdim=True),
        "greater": x.clamp(min=0.5),
        "bounded": x.clamp(max=constants["largest"]),
        "shares": pixels.softmax(-1),
        "sine": angles.double().sin(),
        "cosine": angles.double().cos(),
        "raised": bases**exponents,
        "up": torch.conv_transpose3d(volume, torch.tensor(constants["cube"]), stride=2),
    }
    for place, function in enumerate(ACTIVATIONS.values()):
        expected[f"alone{place}"] = function(far.double())
        expected[f"layer{place}"] = function(far.double()).expand(-1, 8 + place)
    assert_alike(got, {name: each.numpy() for name, each in expected.items()}, atol=1e-6)
    assert got["layer1"][4, 0] == np.float32(-1e-9)
    assert not got["shares"][np.isneginf(given["pixels"]) & ~np.isnan(got["shares"])].any()


def test_a_hidden_key_stays_hidden_and_a_bad_value_shows():
    text = """
        scores = MatMul(q, k)  masked = Where(seen, scores, low)  biased = Add(masked, bias)
        weights = Softmax(biased)  hidden = MatMul(weights, v)
        again = MatMul(q, k)  blind = Where(rows, again, low)  shares = Softmax(blind)
        bad = IsNaN(shares)  kept = Where(bad, zero, shares)  guarded = MatMul(kept, spoiled)"""
    k, spoiled, seen = normal(1, 2, 16, 24), normal(1, 2, 24, 16), np.arange(24) < 20
    k[..., 21], k[..., 22], spoiled[0, 0, 3, 5] = np.nan, np.inf, np.nan
    rows = seen & (np.arange(10) > 0)[:, None]
    given = {"q": normal(1, 2, 10, 16), "k": k, "v": normal(1, 2, 24, 16), "spoiled": spoiled}
    given |= {"seen": seen, "rows": rows, "bias": normal(10, 24)}
    model = model_of(text, given, {"low": -np.inf, "zero": 0.0})
    (got,), expected = by_a_build(model, given), by_onnx_runtime(model, given)
    assert np.isnan(expected["guarded"]).sum() == 10 and np.isfinite(expected["hidden"]).all()
    assert_alike(got, expected)


AWKWARD = """
    fused = com.microsoft.FusedConv<activation="Clip", activation_params=[0.0, 1.0]>(x, w)
    shuffled = DepthToSpace<blocksize=2, mode="CRD">(x)  mirrored = Pad<mode="reflect">(x, pads)
    rounded_up = AveragePool<ceil_mode=1, count_include_pad=1, kernel_shape=[4, 4],
                             pads=[1, 1, 1, 1], strides=[2, 2]>(x)
    same = MaxPool<auto_pad="SAME_UPPER", kernel_shape=[3, 3], strides=[2, 2]>(x)
    most, places_ = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(x)
    unpooled = MaxUnpool<kernel_shape=[2, 2], strides=[2, 2]>(most, places_)
    smoothed = Resize<antialias=1, mode="linear">(x, "", smaller)
    cubic = Resize<cubic_coeff_a=-0.5, exclude_outside=1, mode="cubic">(x, "", larger)
    every, last, cell = LSTM<hidden_size=2, direction="bidirectional">(
        steps, w_in, w_back, "", lengths, "", "", peepholes)
"""


@pytest.mark.parametrize("dynamic", [False, True], ids=["fixed", "dynamic"])
@pytest.mark.thorough(keep=1)
def test_nodes_that_iree_gets_wrong_are_lowered(dynamic):
    def arguments(batch, height, width):
        given = {
            "x": (normal(batch, 4, height, width), "batch", None, "height", "width"),
            "steps": (normal(height, batch, 3), "height", "batch"),
            "lengths": (np.int32([2, height, 1][:batch]), "batch"),
        }
        return given if dynamic else dict(zip(given, values(given), strict=True))

    constants = {"w": normal(4, 4, 1, 1), "pads": [0, 0, 1, 2, 0, 0, 2, 1]}
    constants |= {"smaller": [1, 1, 0.4, 0.7], "larger": [1, 1, 2, 1.5]}
    constants |= {"w_in": normal(2, 8, 3), "w_back": normal(2, 8, 2), "peepholes": normal(2, 6)}
    calls = [arguments(2, 6, 8), *[arguments(3, 10, 6), arguments(1, 4, 4)] * dynamic]
    model = model_of(AWKWARD, calls[0], constants)
    for given, got in zip(calls, by_a_build(model, *calls), strict=True):
        assert_alike(got, by_onnx_runtime(model, given))


def test_a_nan_does_not_equal_itself():
    text = """same = Equal(x, x)  copy = Identity(x)  alike = Equal(copy, x)  other = Equal(x, y)
        least = LessOrEqual(x, x)  most = GreaterOrEqual(x, x)
        halves = Cast<to=10>(x)  narrow = Equal(halves, halves)"""
    given = {"x": np.float32([1, np.nan, np.inf, 0]), "y": np.float32([2, np.nan, np.inf, -0.0])}
    model = model_of(text, given, {})
    assert_alike(*by_a_build(model, given), by_onnx_runtime(model, given))


def test_a_scatter_of_constants_keeps_its_places_and_values_apart():
    """IREE computes both at load, in one dispatch that reads no tensor."""
    text = """set = ScatterND(x, places, new)  more = ScatterND<reduction="add">(x, other, added)
        length = Shape(free)  count = Squeeze(length)  steps = Range(zero, count, one)
        column = Unsqueeze(steps, last)  numbers = Cast<to=1>(steps)
        counted = ScatterND(free, column, numbers)"""
    constants = {"places": [[1], [3]], "new": normal(2), "other": [[4], [0], [2]]}
    constants |= {"added": normal(3), "zero": 0, "one": 1, "last": [1]}
    model = model_of(text, given := {"x": normal(5), "free": (normal(7), "n")}, constants)
    assert_alike(*by_a_build(model, given), by_onnx_runtime(model, given))


@pytest.mark.parametrize("batch", [2, "batch"])
@pytest.mark.thorough(keep=1)
def test_a_slice_with_a_step_can_be_gathered_from(batch):
    s = Sketch()
    x = s.input(2, 3, 9, 10)
    parts = [s("Slice", x, [start], [9], [3], [2]) for start in range(4)]
    model = s.model(
        s("Resize", parts[0], "", np.float32([1, 1, 0.5, 2]), mode="linear"),
        s("Pad", parts[1], [0, 0, 2, 3] * 2, mode="edge"),
        s("Gather", parts[2], [3, 1, 2, 0, 1, 2, 3, 3, 0], axis=2),
        s("GatherElements", parts[3], s("Cast", s("Greater", parts[3], 0.0), to=7), axis=2),
    )
    if batch != 2:
        model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = batch
    assert_close(built(model).load()(*s.feed.values()), run(model, s.feed))


@pytest.mark.parametrize("batch", [70, "batch"])
@pytest.mark.thorough(keep=1)
def test_a_running_sum_may_have_many_long_axes(batch):
    s = Sketch()
    x = s.input(70, 3, 65, 66)
    whole = s("Cast", s("Mul", x, 9.0), to=7)
    counts = s("Cast", s("CumSum", whole, np.int64(1), reverse=1), to=1)
    model = s.model(s("CumSum", x, np.int64(1)), s("CumSum", x, np.int64(-1)), counts)
    if batch != 70:
        model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = batch
    assert_close(built(model).load()(*s.feed.values()), run(model, s.feed))


@pytest.mark.parametrize("height", [400, "height"])
@pytest.mark.thorough(keep=1)
def test_long_sums_keep_their_digits(height):
    """Few distinct values round the same way again and again."""
    s = Sketch(opset=21)
    name, affine = s.input(2, 8, 400, 500), np.float32([[1] * 8, [0] * 8])
    model = s.model(
        s("GroupNormalization", name, *affine, num_groups=1), s("ReduceSum", name, [0, 2, 3])
    )
    if height != 400:
        model.graph.input[0].type.tensor_type.shape.dim[2].dim_param = height
    exact = torch.tensor(x := np.abs(np.rint(2 * s.feed[name])) / np.float32(3)).double()
    right = torch.nn.functional.group_norm(exact, 1), exact.sum((0, 2, 3), True)
    assert_close(built(model).load()(x), [each.numpy() for each in right], 5e-6)


@pytest.mark.thorough(keep=2)
@pytest.mark.parametrize(
    ("device", "shape", "is_dynamic"),
    [
        ("local-sync", (300_001, 2), False),
        ("local-task", (300_001, 5), True),
        ("cuda://0", (100_001, 2), False),
        ("hip://0", (20_001, 2), False),
        ("hip://0", (50_257, 1), False),
        ("hip://0", (1024, 2), False),
    ],
)
def test_one_long_axis_builds_and_keeps_its_digits(emulated, device, shape, is_dynamic):
    if "local" not in device:
        emulated("gfx942" if device == "hip://0" else "sm_80")
    s = Sketch(opset=21)
    name = s.input(*shape)
    reduced = (s(op, name, [0]) for op in ("ReduceMean", "ReduceMax"))
    model = s.model(s("Softmax", name, axis=0), *reduced)
    if is_dynamic:
        model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "size"
    exact = torch.tensor(x := np.abs(np.rint(s.feed[name])) / np.float32(3)).double()
    (got,) = results(built(model, device).module, "net", [[x]], device)
    right = exact.softmax(0), exact.mean(0, True), exact.amax(0, True)
    for pair in zip(got, right, strict=True):
        np.testing.assert_allclose(*pair, 2e-5)


def test_dynamic_sizes_repeat_and_reshape_and_a_misfit_fails():
    def arguments(*sizes):
        return {name: (normal(n, 3), name, "width") for name, n in zip("ab", sizes, strict=True)}

    text = """sum = Add(a, b)  column = Reshape(a, shape)  length = Shape<end=1>(a)
        short = Neg(length)  rest = Mod(short, three)"""
    calls = [arguments(4, 1), arguments(1, 4), arguments(4, 4)]
    model = model_of(text, calls[0], {"shape": [-1, 1], "three": [3]})
    *found, misfit = by_a_build(model, *calls, arguments(4, 2))
    for given, got in zip(calls, found, strict=True):
        assert_alike(got, by_onnx_runtime(model, given))
    assert "node 'sum': its shapes do not broadcast" in misfit


@pytest.mark.parametrize(
    ("text", "opset", "constants"),
    [
        ('y = SpaceToDepth<blocksize=2, mode="CRD">(x)', 28, {}),
        ('y = Resize<mode="nearest">(x, scales)', 10, {"scales": [1, 1, 0.7, 1.5]}),
        ("y = Hardmax<axis=2>(x)", 11, {}),
    ],
)
def test_a_node_means_what_its_opset_says(text, opset, constants):
    model = model_of(text, given := {"x": normal(1, 2, 8, 6)}, constants, opset)
    # ONNX Runtime does not know the newest opset yet.
    runtime = ReferenceEvaluator(model) if opset == 28 else None
    right = runtime.run(None, given)[0] if runtime else by_onnx_runtime(model, given)["y"]
    np.testing.assert_array_equal(
        lowered.results(lowered.lowered(model), [values(given)])[0][0], right
    )


def shared_models():
    listed = SHARED / "models" / "models.jsonl"
    lines = map(json.loads, listed.read_text().splitlines()) if listed.exists() else ()
    return [line["name"] for line in lines if line["name"] != "detector_with_nms"]


@pytest.mark.thorough
@pytest.mark.parametrize("name", shared_models())
def test_a_shared_model_is_right(name):
    model = onnx.load(SHARED / "models" / f"{name}.onnx")
    model.graph.name, stored = "net", np.load(SHARED / "models" / f"{name}.npz")
    given = {info.name: stored[info.name] for info in model.graph.input}
    assert_alike(*by_a_build(model, given), by_onnx_runtime(model, given), atol=1e-4)
