import collections
import importlib
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper, parser

from tests.build.networks import network
from tests.importers.support import cause, has, items, only, read
from tests.quantized import REQUANTIZE
from tuner_service import importers
from tuner_service.importers import read_file

LIGHT = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"


def model(inputs, body, functions=""):
    header = '<ir_version: 9, opset_import: ["" : 19, "local" : 1]>'
    text = f"{header} g ({inputs}) => (float[] y) {{ {body} }} {functions}"
    return parser.parse_model(text).SerializeToString()


def single(op="Conv", x="float[1,4,9,8]", w="float[4,4,3,2]"):
    return model(f"{x} x, {w} w", f"y = {op}(x, w)")


def own_cases():
    cases = importlib.import_module("onnx.backend.test.case.node")
    for name in "conv", "convtranspose":
        importlib.import_module(f"{cases.__name__}.{name}")
    # The list is global, and another test may have filled it with every op's cases.
    alone = [["Conv"], ["ConvTranspose"]]
    return [c for c in cases._NodeTestCases if [n.op_type for n in c.model.graph.node] in alone]


def computed(conv, first, weight):
    """The problem's result by PyTorch: a dgrad as the gradient of the forward convolution."""
    x = torch.tensor(first) if conv.direction == "fwd" else torch.zeros(conv.shape("x"))
    sides = zip(conv.pad_left[::-1], conv.pad_right[::-1], strict=True)
    padded = torch.nn.functional.pad(x.requires_grad_(), [pad for side in sides for pad in side])
    forward = getattr(torch.nn.functional, f"conv{conv.rank}d")
    y = forward(padded, torch.tensor(weight), None, conv.stride, 0, conv.dilation, conv.groups)
    return (
        y.detach() if conv.direction == "fwd" else torch.autograd.grad(y, x, torch.tensor(first))[0]
    )


def test_the_onnx_packages_own_cases_give_their_expected_outputs():
    cases = own_cases()
    assert len(cases) >= 15
    for case in cases:
        (first, weight, *bias), (expected,) = case.data_sets[0]
        result = computed(only(case.model.SerializeToString()), first, weight).numpy()
        if bias:
            result = result + bias[0].reshape(-1, *[1] * (result.ndim - 2))
        np.testing.assert_allclose(result, expected, rtol=1e-5, err_msg=case.name, strict=True)


@pytest.mark.parametrize("path", sorted(LIGHT.glob("*.onnx")), ids=lambda path: path.stem)
def test_light_models(path):
    graph = onnx.shape_inference.infer_shapes(onnx.load(path), data_prop=True).graph
    shapes = {
        value.name: tuple(dim.dim_value for dim in value.type.tensor_type.shape.dim)
        for value in (*graph.input, *graph.value_info, *graph.output)
    }
    nodes = [node for node in graph.node if node.op_type == "Conv"]
    expected = [tuple(shapes[name] for name in (*n.input[:2], n.output[0])) for n in nodes]
    reading = read_file(path)
    assert reading.errors == []
    found = [tuple(map(i.conv.shape, "xwy")) for i in reading.items for _ in range(i.count)]
    assert nodes
    assert collections.Counter(found) == collections.Counter(expected)


def test_padding():
    has(only(single("Conv<pads=[1,2,3,4]>")), pad_left=[1, 2], pad_right=[3, 4], kernel_size=[3, 2])
    has(only(single('Conv<auto_pad="SAME_UPPER">')), pad_left=[1, 0], pad_right=[1, 1])
    has(only(single('Conv<auto_pad="SAME_LOWER", dilations=[2,1]>')), pad_left=[2, 1])
    has(only(single('Conv<auto_pad="VALID">')), output_size=[7, 7])


@pytest.mark.parametrize("shape", ["[18,15]", "[1,8,18,15]"])
def test_transposed_output_shape(shape):
    found = only(single(f"ConvTranspose<group=2, strides=[2,2], output_shape={shape}>"))
    has(found, direction="dgrad", in_channels=8, out_channels=4, groups=2)
    has(found, input_size=[18, 15], output_size=[9, 8], pad_left=[1, 1], pad_right=[0, 0])


def test_symbolic_sizes():
    data = single(x="float[N,4,height,8]")
    assert "--dim N=SIZE --dim height=SIZE" in cause(data)
    has(only(data, dims={"N": 8, "height": 5}), batch=8, input_size=[5, 8])
    has(only(single(x="float[?,4,9,?]"), dims={"batch": 3, "x:3": 7}), batch=3, input_size=[9, 7])
    assert "--dim bach" in read(single(), dims={"bach": 8}).warnings[0].cause
    assert "--dim N: must be from 1" in cause(data, dims={"N": 2**70})


def test_declared_shapes_of_another_batch_do_not_win():
    proto = onnx.load_from_string(
        model("float[N,4,9,8] x, float[4,4,1,1] w", "r = Relu(x) y = Conv(r, w)")
    )
    proto.graph.value_info.append(helper.make_tensor_value_info("r", 1, [1, 4, 9, 8]))
    has(only(proto.SerializeToString(), dims={"N": 8}), batch=8)
    assert "--dim N=SIZE" in cause(proto.SerializeToString())


def test_declared_shapes_bridge_an_unknown_operation():
    proto = onnx.load_from_string(
        model("float[N,4,9,8] x, float[4,4,1,1] w", "r = local.Odd(x) s = Relu(r) y = Conv(s, w)")
    )
    assert "cannot be worked out" in cause(proto.SerializeToString(), dims={"N": 8})
    proto.graph.value_info.append(helper.make_tensor_value_info("r", 1, ["N", 4, 5, 5]))
    has(only(proto.SerializeToString(), dims={"N": 8}), batch=8, input_size=[5, 5])


def test_sizes_that_the_model_computes():
    body = """
        s = Shape(x) i = Constant<value=int64[1]{1}>() c = Gather(s, i)
        two = Constant<value=int64[1]{2}>() half = Div(c, two) zero = Constant<value=int64[1]{0}>()
        part = Slice(x, zero, half, i) y = Conv(part, w)
    """
    has(only(model("float[N,8,9,8] x, float[4,4,1,1] w", body), dims={"N": 2}), in_channels=4)


def test_external_weights_are_not_opened(tmp_path):
    proto = onnx.load_from_string(model("float[1,4,9,8] x", "y = Conv(x, w)"))
    proto.graph.initializer.append(numpy_helper.from_array(np.ones((6, 4, 3, 3), "f"), "w"))
    path = tmp_path / "model.onnx"
    onnx.save(proto, path, save_as_external_data=True, location="weights", size_threshold=0)
    (tmp_path / "weights").unlink()
    assert onnx.load(path, load_external_data=False).graph.initializer[0].data_location == (
        TensorProto.EXTERNAL
    )
    has(read_file(path).items[0].conv, out_channels=6, kernel_size=[3, 3])


def test_subgraphs_and_functions():
    body = """
        a = local.Layer<s=[2,2]>(x, w)
        y = If(c) <then_branch = t () => (float[] p) { p = Conv(a, w) },
                   else_branch = e () => (float[] q) { r = Relu(a) q = Conv(r, w) }>
    """
    layer = """<domain: "local", opset_import: ["" : 19]>
        Layer <s> (i, k) => (o) { o = Conv<strides: ints = @s>(i, k) }"""
    found = items(model("float[1,4,9,9] x, float[4,4,3,3] w, bool c", body, layer))
    assert [(i.conv.input_size, i.conv.stride, i.count) for i in found] == [
        ((9, 9), (2, 2), 1),
        ((4, 4), (1, 1), 2),
    ]


def test_a_function_of_another_opset_is_read_or_named():
    layer = '<domain: "local", opset_import: ["" : 10]> Layer (i, k) => (o) { o = Conv(i, k) }'
    inputs = "float[1,4,9,9] x, float[4,4,3,3] w"
    reading = read(model(inputs, "y = local.Layer(x, w)", layer))
    assert reading.items or "Layer" in reading.errors[0].cause


def test_types():
    has(only(single(x="float16[1,4,9]", w="float16[4,4,3]")), dtype="f16", input_layout="NCW")
    has(only(single("ConvInteger", "int8[1,4,9]", "int8[4,4,3]")), dtype="i8", output_dtype="i32")


@pytest.mark.parametrize(
    ("body", "filter_ops", "output_dtype", "epilogue"),
    [
        ("y = ConvInteger(x, w, z, wz)", ["zero_point"], "i32", []),
        ("y = QLinearConv(x, s, z, w, s, o, s, z, b)", [], "u8", REQUANTIZE),
        (
            "a = DequantizeLinear(x, s, z) c = DequantizeLinear(w, s, o) y = Conv(a, c)",
            [],
            "i32",
            [],
        ),
    ],
)
def test_each_quantized_form_is_an_integer_problem(body, filter_ops, output_dtype, epilogue):
    inputs = "uint8[1,4,9] x, int8[6,4,3] w, uint8 z, int8 wz, float s, int32[6] b"
    found = only(model(inputs, f"o = Constant<value = int8 {{0}}>() {body}")).to_json()
    assert (found["dtype"], found["filter_dtype"], found["out_channels"]) == ("u8", "i8", 6)
    assert (found["input_ops"], found.get("filter_ops", [])) == (["zero_point"], filter_ops)
    assert (found["output_dtype"], found.get("epilogue", [])) == (output_dtype, epilogue)


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (single("Conv<kernel_shape=[3,3]>"), "kernel_shape [3, 3] disagrees"),
        (single(w="float[4,4,k,k]"), "symbolic kernel size cannot be tuned"),
        (single(w="float[4,3,3,3]"), "the input has 4 channels"),
        (single("Conv<strides=[2]>"), "strides has 1 entries"),
        (single("Conv<strides=[0,1]>"), "stride: must be at least 1"),
        (single('Conv<auto_pad="SAME">'), "auto_pad 'SAME'"),
        (single("ConvTranspose<output_shape=[40,40]>"), "output_size"),
        (single(x="double[1,4,9,8]", w="double[4,4,3,2]"), "double is not supported"),
        (single(x="float[1,4,3,3,3,3]", w="float[4,4,1,1,1,1]"), "1 to 3 spatial axes"),
        (single("QLinearConv"), "QLinearConv"),
        (single("DeformConv"), "unsupported operation DeformConv"),
        (single("local.FusedConv"), "unsupported operation local.FusedConv"),
        (single("Add"), "has no convolution"),
        (single()[:-20], "nor a whole ONNX model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_models(data, expected):
    assert expected in cause(data)


def test_an_upload_is_read_in_a_child_with_a_deadline(tmp_path, monkeypatch):
    data = network(tmp_path / "net.onnx").read_bytes()
    assert importers.read_upload(data, "net.onnx", {}) == importers.read_bytes(data, "net.onnx")
    monkeypatch.setattr(importers, "_UPLOAD_TIMEOUT_S", 0.001)
    (error,) = importers.read_upload(data, "net.onnx", {}).errors
    assert str(error) == "net.onnx: reading it took more than 0.001 s"
