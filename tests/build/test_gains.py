"""What a model's commands say was gained."""

import onnx
import pytest

from tests.build import networks
from tests.build.winners import first_winner, store, store_for
from tests.graph.sketch import Sketch
from tuner_service import compile_model
from tuner_service.backends.devices import attach
from tuner_service.build.layers import planned_layers
from tuner_service.build.model import open_model
from tuner_service.build.report import Coverage
from tuner_service.errors import InputError

HERE = {"device": "local-sync"}


def saved(folder, model):
    for place, node in enumerate(model.graph.node):
        node.name = f'"{node.op_type}" {place}'
    onnx.save(model, path := folder / "m.onnx")
    return path


def kernels(built):
    (profile,) = built.profiles
    assert all(part.time_us > 0 for part in profile.parts if part.name)
    return {part.name: part.kernels for part in profile.parts if part.name}


def test_a_tuned_plan_has_its_coverage_and_profile(tmp_path):
    s = Sketch()
    x = s.conv(s.conv(s("Transpose", s.input(1, 6, 6, 16), perm=[0, 3, 1, 2]), 16, 1), 16, 1)
    pooled = s("MaxPool", x, kernel_shape=[2, 2])
    path = saved(tmp_path, s.model(s("Softplus", pooled)))
    (layer,) = planned_layers(path, {}).items
    target = attach("local-sync").target
    store(layer.conv, first_winner(layer.conv, target), target)
    built = compile_model(path, profile=True, **HERE)
    flops = 2 * 2 * 16 * 16 * 36
    assert (built.coverage, built.warnings) == (Coverage(flops, flops), [])
    named = kernels(built)
    assert {'"Conv" 1', '"Conv" 2', '"MaxPool" 3', '"Softplus" 4'} <= set(named)
    assert named['"Conv" 1'] == named['"Conv" 2'] and "pool" in named['"MaxPool" 3']


def test_a_build_op_by_op_is_profiled_by_name(tmp_path):
    (path := tmp_path / "m.mlir").write_text(networks.DYNAMIC_MLIR.replace("?", "1"))
    store_for(path, attach("local-sync").target)
    built = compile_model(path, profile=True, **HERE)
    assert "stem" in kernels(built) and built.coverage.won == built.coverage.total


def test_products_that_are_no_layers_count_in_the_whole(tmp_path):
    s = Sketch()
    q, k, v = s.input(1, 2, 8, 16), s.input(1, 2, 16, 24), s.input(1, 2, 24, 32)
    path = saved(tmp_path, s.model(s("MatMul", s("Softmax", s("MatMul", q, k)), v)))
    planned = planned_layers(path, {})
    assert planned.items == []
    with open_model(path, {}, weights=False) as model:
        imported = model.imported.survey(attach("local-sync").target.flags).other_flops
    assert planned.other_flops == imported == 2 * 2 * 8 * 24 * (16 + 32)


def test_a_share_is_never_rounded_to_all_or_none():
    assert str(Coverage(10**6, 10**6 - 2, 1, 1)) == (
        "Winners cover 99.9% of the model's FLOPs; "
        "0.1% run on unmeasured kernels; 0.1% are in other ops, such as attention."
    )


def test_a_build_without_winners_says_what_runs_where():
    assert str(Coverage(100, 0, 90, 8, predicted=85)).startswith(
        "Of the model's FLOPs, 85.0% run on predicted kernels; 5.0% run on kernels that won "
        "elsewhere; 2.0% run on IREE's own code; 8.0% are in other ops"
    )


def test_a_profile_needs_a_driver_with_a_profiler(tmp_path, emulated):
    emulated("sm_80")
    path = networks.single(tmp_path / "m.onnx", "Relu")
    with pytest.raises(InputError, match="cuda driver has no profiler"):
        compile_model(path, device="cuda://0", profile=True)
    with pytest.raises(InputError, match="not --target"):
        compile_model(path, target="znver3", profile=True)
