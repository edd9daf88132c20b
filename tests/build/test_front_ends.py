"""Ops that front ends write otherwise than we do."""

import io
import json

import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from tests.build import networks
from tests.build.winners import first_winner, model_of, store, store_for
from tests.compiler.running import machine
from tests.support import conv, tuner
from tuner_service import compile_model
from tuner_service.backends import make_target
from tuner_service.backends.devices import attach
from tuner_service.build.applying import build_model, build_untuned
from tuner_service.build.flags import UserFlags
from tuner_service.build.listing import read_model
from tuner_service.build.model import open_model
from tuner_service.compiler.invoke import run_compiler
from tuner_service.errors import InputError

CPU = make_target("cpu")
HERE = {"device": "local-sync"}
LAST = {"input_layout": "NHWC", "filter_layout": "HWIO", "output_layout": "NHWC"}


def stablehlo(name, dtype, outputs, groups):
    shapes = "2x6x6x4", f"3x3x{4 // groups}x{outputs}", f"2x6x6x{outputs}"
    x, w, y = (f"tensor<{shape}x{dtype}>" for shape in shapes)
    return f"""func.func @{name}(%x: {x}, %w: {w}) -> {y} {{
      %y = stablehlo.convolution(%x, %w) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f],
        window = {{pad = [[1, 1], [1, 1]]}}
        {{batch_group_count = 1 : i64, feature_group_count = {groups} : i64}}
        : ({x}, {w}) -> {y} loc("block/{name}")
      return %y : {y}
    }}
    """


def tosa(multiplier):
    shapes = "2x6x6x4", f"3x3x4x{multiplier}", 4 * multiplier, 1, f"2x6x6x{4 * multiplier}"
    x, w, b, z, y = (f"tensor<{shape}xf32>" for shape in shapes)
    return f"""func.func @times{multiplier}(%x: {x}, %w: {w}, %b: {b}) -> {y} {{
      %z = "tosa.const"() <{{values = dense<0.0> : {z}}}> : () -> {z}
      %y = "tosa.depthwise_conv2d"(%x, %w, %b, %z, %z) <{{acc_type = f32,
        dilation = array<i64: 1, 1>, pad = array<i64: 1, 1, 1, 1>, stride = array<i64: 1, 1>}}>
        : ({x}, {w}, {b}, {z}, {z}) -> {y}
      return %y : {y}
    }}
    """


def weight_gradient(kernel, pad):
    size = (8 + 2 * pad - kernel) // 2 + 1
    shapes = f"2,6,{size},{size}", "2,4,8,8", f"6,4,{kernel},{kernel}"
    dy, x, w = (f"!torch.vtensor<[{shape}],f32>" for shape in shapes)
    ints, flag = "!torch.list<int>", "!torch.bool"
    pairs = "".join(
        f"%c{n} = torch.constant.int {n}\n"
        f"%p{n} = torch.prim.ListConstruct %c{n}, %c{n} : (!torch.int, !torch.int) -> {ints}\n"
        for n in range(3)
    )
    return f"""func.func @k{kernel}p{pad}(%dy: {dy}, %x: {x}, %w: {w}) -> {w} {{
      {pairs}
      %t = torch.constant.bool true
      %f = torch.constant.bool false
      %m = torch.prim.ListConstruct %f, %t, %f : ({flag}, {flag}, {flag}) -> !torch.list<bool>
      %dx, %dw, %db = torch.aten.convolution_backward %dy, %x, %w, %p0, %p2, %p{pad}, %p1, %f, %p0,
        %c1, %m : {dy}, {x}, {w}, {ints}, {ints}, {ints}, {ints}, {flag}, {ints}, !torch.int,
        !torch.list<bool> -> !torch.none, {w}, !torch.none
      return %dw : {w}
    }}
    """


def layer(outputs, groups, dtype="f32"):
    sizes = {"batch": 2, "in_channels": 4, "out_channels": outputs, "input_size": 6}
    return conv(groups=groups, dtype=dtype, **sizes, **LAST)


HALVES = stablehlo("a", "bf16", 8, 1) + stablehlo("b", "f16", 8, 2) + stablehlo("c", "f16", 8, 4)


@pytest.mark.parametrize(
    ("text", "problems"),
    [
        (HALVES, [layer(8, 1, "bf16"), layer(8, 2, "f16"), layer(8, 4, "f16")]),
        (tosa(1) + tosa(3), [layer(4, 4), layer(12, 4)]),
        (weight_gradient(3, 1) + weight_gradient(3, 0) + weight_gradient(1, 0), None),
    ],
    ids=["stablehlo", "tosa", "torch"],
)
@pytest.mark.thorough(keep=1)
def test_each_op_gets_its_winner_and_stays_right(tmp_path, text, problems):
    (path := tmp_path / "model.mlir").write_text(text)
    with open_model(path, {}, weights=True) as model:
        found, none = model.imported.survey(CPU.flags), UserFlags.parse([])
        winners = {each.conv.key: first_winner(each.conv, CPU) for each in found.layers}
        tuned, layers = build_model(model.imported, found.layers, CPU, none, winners)
        modules = [each.read_bytes() for each in (tuned, build_untuned(model.imported, CPU, none))]
    assert [each.status for each in layers] == ["applied"] * text.count("func.func")
    assert not problems or [each.conv.key for each in layers] == [each.key for each in problems]
    device, rng = machine("local-sync"), np.random.default_rng(0)
    for name, types in found.functions.items():
        # Sums of these are exact in 16 bits too.
        arrays = [rng.integers(-2, 3, x.shape or ()).astype(x.dtype) for x in types]
        programs = [device.load(module, name) for module in modules]
        for program in programs:
            program.bind(list(map(device.argument, arrays)))
        got, expected = (device.download(program.call()[0]) for program in programs)
        assert expected.any()
        np.testing.assert_array_equal(got, expected)


def test_a_filter_that_the_target_moves_keeps_its_problem(tmp_path):
    (path := tmp_path / "model.mlir").write_text(
        stablehlo("a", "bf16", 8, 1) + stablehlo("b", "f32", 8, 1)
    )
    found = compile_model(path, target="gfx942", accept="predicted").layers
    assert [(each.conv.filter_layout, each.status) for each in found] == [
        ("HWIO", "unmeasured")
    ] * 2


def test_verify_passes_an_argument_that_is_never_read(tmp_path):
    (path := tmp_path / "model.mlir").write_text(weight_gradient(1, 0))
    assert compile_model(path, verify=True, **HERE).comparisons[0].difference == 0


def test_a_spec_serves_a_build_of_the_users_own(tmp_path):
    (path := tmp_path / "model.mlir").write_text(stablehlo("a", "bf16", 8, 1))
    target = attach("local-sync").target
    store(layer(8, 1, "bf16"), winner := first_winner(layer(8, 1, "bf16"), target), target)
    flags = tuner("spec", path, "--device", "local-sync", "-o", tmp_path / "spec.mlir").stdout
    flow = run_compiler([str(path), *flags.split(), "--compile-to=flow"])
    assert f"flow.dispatch @{winner.candidate.entries[0].marker}" in flow


@pytest.mark.parametrize(
    ("problem", "dump"),
    [(conv(), "benchmarks"), (conv(groups=8, out_channels=8, stride=2, **LAST), "sources")],
)
@pytest.mark.thorough(keep=1)
def test_a_dumps_winner_counts_for_its_model(tmp_path, problem, dump):
    path, target = model_of(problem, tmp_path), attach("local-sync").target
    where = f"--iree-hal-dump-executable-{dump}-to={tmp_path / 'dump'}"
    run_compiler([str(path), *target.flags, where, "--compile-to=executable-targets"])
    (file,) = (each for each in (tmp_path / "dump").iterdir() if "_conv_" in each.read_text())
    store_for(file, target)
    assert [each.status for each in compile_model(path, **HERE).layers] == ["applied"]
    with pytest.raises(InputError, match="compile the model that it came from"):
        compile_model(file, **HERE)


def test_a_layer_is_called_by_its_name(tmp_path):
    text = stablehlo("a", "f32", 8, 1) + stablehlo("b", "i16", 8, 1)
    reading, _ = read_model(io.BytesIO(text.encode()), "m.mlir", {})
    assert [item.conv.name for item in reading.items] == ["block/a"]
    assert list(map(str, reading.errors)) == [
        "m.mlir: cannot be tuned: 'block/b': it sums in i16, not in f32"
    ]


def test_an_mlir_model_is_bundled_and_listed(tmp_path):
    (path := tmp_path / "model.mlir").write_text(tosa(1))
    done = tuner("bundle", path, "--target", "cpu", "--limit", 1, "-o", tmp_path / "b.pyz")
    assert f"{layer(4, 4).notation}: 1 candidates" in done.stderr
    assert json.loads(tuner("problems", path, "--json").stdout)[0]["key"] == layer(4, 4).key


TRANSPOSED = [
    ((2, 4, 5, 6), (4, 3, 3, 3), {"strides": [2, 2], "output_shape": [10, 12]}),
    (
        (1, 4, 5, 6),
        (4, 2, 3, 2),
        {"strides": [2, 3], "auto_pad": "SAME_UPPER"},
    ),
    ((1, 2, 5), (2, 2, 3), {"strides": [2], "auto_pad": "SAME_LOWER", "dilations": [2]}),
    ((2, 4, 7), (4, 1, 6), {"strides": [3], "pads": [2, 2], "group": 4}),
    ((1, 4, 5), (4, 3, 2), {"strides": [2], "pads": [3, 0], "group": 2, "output_padding": [1]}),
]


def test_transposed_convolutions_that_iree_cannot_import(tmp_path):
    rng, nodes, weights, inputs = np.random.default_rng(0), [], [], {}
    for i, (x, w, attributes) in enumerate(TRANSPOSED):
        inputs[f"x{i}"] = rng.standard_normal(x, np.float32)
        for name, shape in (f"w{i}", w), (f"b{i}", w[1] * attributes.get("group", 1)):
            weights.append(numpy_helper.from_array(rng.standard_normal(shape, np.float32), name))
        names = [f"x{i}", f"w{i}", f"b{i}"]
        nodes.append(helper.make_node("ConvTranspose", names, [f"y{i}"], **attributes))
    path = networks.save_graph(tmp_path / "t.onnx", nodes, inputs, weights)
    target, device = attach("local-sync").target, machine("local-sync")
    with open_model(path, {}, weights=True) as model:
        found = model.imported.survey(target.flags)
        model.imported.compile([*target.flags, f"-o={tmp_path / 't.vmfb'}"])
    assert [each.conv.name for each in found.layers] == [f"y{i}" for i in range(len(nodes))]
    program = device.load((tmp_path / "t.vmfb").read_bytes(), "net")
    program.bind([device.upload(x, "f32") for x in inputs.values()])
    expected = onnxruntime.InferenceSession(path).run(None, inputs)
    for view, right in zip(program.call(), expected, strict=True):
        np.testing.assert_allclose(device.download(view), right, atol=1e-5)
