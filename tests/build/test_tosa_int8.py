import numpy as np

from tests.build.winners import first_winner
from tests.compiler.running import machine
from tuner_service.backends import make_target
from tuner_service.build.applying import build_model, build_untuned
from tuner_service.build.flags import UserFlags
from tuner_service.build.model import open_model


def layer(name, op, w, y, zeros, *, pad=(0, 1, 0, 1), constant=False):
    x, b, z = "tensor<1x8x8x8xi8>", f"tensor<{y[-1]}xi32>", "tensor<1xi8>"
    weights = np.random.default_rng(0).integers(-128, 128, w).tolist()
    w, y = (f"tensor<{'x'.join(map(str, s))}x{t}>" for s, t in ((w, "i8"), (y, "i32")))
    own = f'%w = "tosa.const"() <{{values = dense<{weights}> : {w}}}> : () -> {w}' * constant
    return f"""func.func @{name}(%x: {x}, {"" if constant else f"%w: {w}, "}%b: {b}) -> {y} {{
      {own}
      %zx = "tosa.const"() <{{values = dense<{zeros[0]}> : {z}}}> : () -> {z}
      %zw = "tosa.const"() <{{values = dense<{zeros[1]}> : {z}}}> : () -> {z}
      %y = "tosa.{op}"(%x, %w, %b, %zx, %zw) <{{acc_type = i32, dilation = array<i64: 1, 1>,
        pad = array<i64: {", ".join(map(str, pad))}>, stride = array<i64: 2, 2>}}>
        : ({x}, {w}, {b}, {z}, {z}) -> {y}
      return %y : {y}
    }}
    """


def test_layers_with_zero_points_are_tuned_and_applied(tmp_path):
    """The first two differ only in a zero point, so they are one problem."""
    dense = "conv2d", (12, 3, 3, 8), (1, 4, 4, 12)
    (path := tmp_path / "model.mlir").write_text(
        layer("first", *dense, (-7, 0))
        + layer("second", *dense, (-128, 0))
        + layer("both", "conv2d", (5, 2, 2, 8), (1, 4, 4, 5), (3, -9), pad=(0,) * 4, constant=True)
        + layer("each", "depthwise_conv2d", (3, 3, 8, 1), (1, 4, 4, 8), (11, 0), constant=True)
    )
    target, none, device = make_target("cpu"), UserFlags.parse([]), machine("local-sync")
    with open_model(path, {}, weights=True) as model:
        found = model.imported.survey(target.flags)
        winners = {conv.key: first_winner(conv, target) for conv in {x.conv for x in found.layers}}
        tuned, outcomes = build_model(model.imported, found.layers, target, none, winners)
        modules = [
            each.read_bytes() for each in (tuned, build_untuned(model.imported, target, none))
        ]
    assert [outcome.status for outcome in outcomes] == ["applied"] * 4
    for name, types in found.functions.items():
        rng, results = np.random.default_rng(0), []
        arrays = [rng.integers(-128, 128, x.shape).astype(x.dtype) for x in types]
        for program in (device.load(module, name) for module in modules):
            program.bind(list(map(device.argument, arrays)))
            results.append(device.download(program.call()[0]))
        np.testing.assert_array_equal(*results)
    first, second, both, each = (outcome.conv for outcome in outcomes)
    assert first == second
    assert (first.input_size, first.pad_left, first.pad_right) == ((8, 8), (0, 0), (1, 1))
    assert (first.dtype, first.input_layout, first.constant_filter) == ("i8", "NHWC", False)
    assert (len(both.filter_ops), both.constant_filter, each.groups) == (1, True, 8)
