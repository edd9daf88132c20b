"""`WarpgroupMma`: its knobs on the emulator, and where it is offered."""

import pytest

from tests.backends.gpu.spaces import NCHW, layer
from tests.backends.nvidia.direct import assert_right
from tests.backends.nvidia.problems import any_point, family_of, kernels_of, points_of, small
from tests.backends.nvidia.test_kernels import CUBE, HWIO, LINE
from tests.problems import STEPS
from tuner_service.backends import isolated, make_target
from tuner_service.backends.nvidia.kernels.warpgroup.design import WarpgroupTiling

WIDE = {"in_channels": 136, "out_channels": 72, "input_size": [9, 8]}


def tiling(tile_m=64, tile_n=64, **knobs):
    usual = WarpgroupTiling(tile_m, tile_n, 0, 1, tile_m // 64, 1, 1, 3, "rows")
    return {"pipeline": "WarpgroupMma"} | vars(usual) | knobs


@pytest.mark.parametrize(
    ("fields", "knobs"),
    [
        ({}, tiling(128, 40, halo=1, stages=8)),
        ({}, tiling(64, 48, halo=1, swap=0, warpgroups=2, order="columns", split_k=2)),
        ({"kernel_size": [1, 2], "padding": 0}, tiling(halo=1, stages=6, resident=2)),
        ({"direction": "dgrad", "stride": 2}, tiling(128, 24, stages=2, split_k=3)),
        ({"direction": "wgrad", "stride": 2}, tiling(128, 128, swap=0, warpgroups=4)),
        ({"constant_filter": True, "groups": 2, **HWIO}, tiling(64, 24, swap=0)),
        ({"constant_filter": True, "direction": "dgrad", "stride": 3}, tiling(64, 16)),
        ({"constant_filter": True, "dtype": "i8"}, tiling(128, 48, halo=1)),
    ],
    ids=str,
)
@pytest.mark.thorough(keep=3)
def test_a_workgroup_takes_one_tile_after_another(fields, knobs):
    assert_right(small(**WIDE | fields), knobs, units=1)


@pytest.mark.parametrize(
    "fields",
    [
        {"padding": 0},
        {"padding": 3, "dilation": [1, 2]},
        {"pad_left": [0, 2], "pad_right": [3, 0], "padding": None, "kernel_size": [2, 4]},
        {"direction": "dgrad", "padding": 2, "dilation": 2},
        {"direction": "dgrad", "stride": 2, "kernel_size": 4, "padding": 0},
        {"groups": 2, "batch": 1},
        {"input_layout": "HWNC", "output_layout": "HWNC"},
        NCHW | {"filter_layout": "OHWI"},
        LINE | {"kernel_size": 7, "dilation": 3},
        CUBE | {"input_size": [3, 4, 5]},
    ],
    ids=str,
)
def test_the_halo_with_any_padding_dilation_and_rank(fields):
    problem = small(**fields)
    seen = assert_right(problem, any_point(problem, str(fields), halo=1), counters=True)
    assert seen["multiply"]["counters"]["all"]["shifted_descriptors"]


@pytest.mark.parametrize(
    "types", [{}, {"output_dtype": "f32"}, {"dtype": "i8", "output_dtype": "i8"}], ids=str
)
@pytest.mark.parametrize("swap", [0, 1])
def test_the_whole_epilogue_runs_without_a_bank_conflict(types, swap):
    problem = small(**types, out_channels=64, epilogue=STEPS[2:] + STEPS[:2])
    seen = assert_right(problem, tiling(swap=swap), real=False, counters=True)
    counts = seen["multiply"]["counters"]["all"]
    assert counts["phases"] and not counts["conflicts"]


def test_a_residual_is_added_before_the_only_rounding():
    problem = small(dtype="bf16", epilogue=["bias", "residual", "gelu"])
    assert_right(problem, tiling())


def test_it_takes_most_of_the_first_places_and_mma_sync_keeps_some():
    for fields in ({}, {"direction": "dgrad", "stride": 2}, {"direction": "wgrad"}):
        first = [p["pipeline"] for p in family_of(layer(batch=32, **fields)).points[:10]]
        assert first[0] == "WarpgroupMma"
        assert 1 <= first.count("AsyncMma") <= 3


@pytest.mark.parametrize("arch", ["sm_80", "sm_89", "sm_100", "sm_103", "sm_110", "sm_120"])
def test_no_other_architecture_is_offered_it(arch):
    assert {p["pipeline"] for p in family_of(small(), arch).points} == {"AsyncMma"}


def test_the_first_tiling_fills_the_card_s_own_multiprocessors_once():
    problem = layer(batch=32, in_channels=256, out_channels=256, input_size=14)
    for units in (114, 132):
        kernels = kernels_of(problem, units=units)
        [only] = kernels.dispatches(kernels.points[0])
        assert 0.85 * units <= only.kernel.workgroups <= units


def test_a_small_batch_is_split():
    problem = layer(batch=1, in_channels=512, out_channels=512, input_size=7)
    assert points_of(problem)[0]["split_k"] > 1


def test_a_build_that_no_card_checks_uses_only_what_triton_s_kernels_do():
    problem, target = small(**WIDE, batch=16), make_target("sm_90")
    best = points_of(problem)[0]
    assert best["halo"]
    [predicted] = isolated.stand_ins(target, [(problem, [])])
    near, confirmed = isolated.adapt(target, [(problem, best | {"halo": h}) for h in (0, 1)])
    assert [each.knobs["halo"] for each in (predicted, near, confirmed)] == [0, 0, 1]
    counts = assert_right(problem, predicted.knobs, counters=True)["multiply"]["counters"]["all"]
    assert counts["descriptors"]
    assert not counts["shifted_descriptors"] + counts["overlapping_descriptors"]
