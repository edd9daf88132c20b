"""The generated kernels, on the emulator and against the reference."""

import re
from dataclasses import replace

import numpy as np
import pytest

from tests.backends.gpu.random_problems import random_case
from tests.backends.gpu.spaces import NCHW
from tests.backends.nvidia.direct import assert_right
from tests.backends.nvidia.problems import any_point, kernels_of, points_of, small
from tests.emulator.direct import run_kernel
from tests.problems import STEPS
from tuner_service.backends.nvidia.kernels.async_mma.kernel import Tiling
from tuner_service.backends.nvidia.kernels.depthwise.kernel import Patch
from tuner_service.backends.nvidia.kernels.ptx import PtxKernel
from tuner_service.problem.keys import simplest
from tuner_service.runtime.cases import make_outlier_case

DIRECTIONS = ("fwd", "dgrad", "wgrad")
HWIO = {"filter_layout": "HWIO"}
DEPTHWISE = {"in_channels": 40, "out_channels": 40, "groups": 40}
LINE = {"input_layout": "NWC", "filter_layout": "OWI", "output_layout": "NWC", "input_size": [37]}
CUBE = {"input_layout": "NDHWC", "filter_layout": "DHWIO", "output_layout": "NDHWC"}
FORMS = {
    "bf16": {"dtype": "bf16", **HWIO},
    "i8": {"dtype": "i8", "in_channels": 32},
    "nchw": NCHW,
    "stem": {"in_channels": 3, "kernel_size": 5, "stride": 2, "padding": 2},
    "strided": {"stride": [2, 3], "dilation": [1, 2]},
    "gaps": {"stride": 2, "kernel_size": 1, "padding": 0, "epilogue": ["bias"]},
    "line": LINE | {"stride": 4, "kernel_size": 6},
    "cube": CUBE | {"input_size": [3, 4, 5], "kernel_size": [2, 3, 2]},
    "groups": {"groups": 2, "in_channels": 16, "out_channels": 10},
    "depthwise": DEPTHWISE | {"stride": 2},
    "tiny": {"batch": 1, "in_channels": 1, "out_channels": 1, "input_size": [1, 1]},
}


def names(problem, knobs):
    return [each.name for each in kernels_of(problem).dispatches(knobs)]


def tiling(*values):
    return {"pipeline": "AsyncMma"} | vars(Tiling(*values))


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("pipeline", ["AsyncMma", "WarpgroupMma"])
def test_each_form_is_right_in_each_direction(pipeline, form, direction):
    problem = small(**FORMS[form], direction=direction)
    assert_right(problem, any_point(problem, form, pipeline=pipeline))


def test_random_problems_are_right_anywhere_in_their_spaces():
    problems = (replace(random_case(seed)[2], input_ops=(), filter_ops=()) for seed in range(60))
    covered = [simplest(p) for p in problems if not p.blocks and points_of(simplest(p))]
    assert len(covered) > 30
    for seed, problem in enumerate(covered):
        assert_right(problem, any_point(problem, seed))


@pytest.mark.parametrize(
    "types",
    [{"dtype": "bf16"}, {"output_dtype": "f32"}, {"dtype": "i8", "output_dtype": "i8"}]
    + [{"dtype": "i8", "output_dtype": each} for each in ("i32", "f16")],
    ids=str,
)
@pytest.mark.parametrize(("layout", "parts"), [({}, 1), (NCHW, 1), ({}, 2)])
def test_every_step_runs_on_the_sums(types, layout, parts):
    problem = small(**types, **layout, input_size=[4, 6], epilogue=STEPS[2:] + STEPS[:2])
    assert_right(problem, tiling(32, 32, 64, 1, 1, 2, parts, "rows"), real=False)


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("parts", [3, 7])
def test_a_split_may_have_short_and_empty_parts(direction, parts):
    problem = small(direction=direction, stride=2, batch=5)
    seen = assert_right(problem, tiling(32, 32, 32, 2, 1, 3, parts, "columns"))
    assert list(seen) == ["multiply", "finish"]


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("layout", [{}, HWIO], ids=str)
def test_channels_last_needs_no_copy(direction, layout):
    problem = small(**layout, direction=direction, stride=2, epilogue=["bias", "relu"])
    for pipeline in ("AsyncMma", "WarpgroupMma"):
        assert names(problem, any_point(problem, 0, pipeline=pipeline, split_k=1)) == ["multiply"]


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(
    "shape", [(128, 128, 32, 2, 2), (64, 256, 64, 2, 4), (16, 32, 128, 1, 2), (32, 16, 32, 1, 1)]
)
def test_the_main_loop_has_no_bank_conflict_and_no_division(direction, shape):
    problem, point = small(direction=direction), tiling(*shape, 3, 1, "rows")
    counters = assert_right(problem, point, counters=True)["multiply"]["counters"]
    assert counters["main_loop"]["phases"] and not counters["main_loop"]["conflicts"]
    [only] = kernels_of(problem).dispatches(point)
    loops = re.findall(r"^(L\d+):\n(.*?)bra.uni \1;", only.kernel.text("k"), re.M | re.S)
    [loop] = (body for _, body in loops if "mma.sync" in body)
    assert "cp.async.cg" in loop and "ldmatrix" in loop
    assert not re.search(r"\b(div|rem|mul\.hi)\.", loop)


@pytest.mark.parametrize(
    ("fields", "wanted"),
    [
        (
            {"direction": "dgrad", "stride": 3, "kernel_size": 2, "dtype": "i8"},
            {"pipeline": "AsyncMma"},
        ),
        (NCHW | {"direction": "wgrad", "batch": 4}, {"pipeline": "AsyncMma", "split_k": 2}),
        (DEPTHWISE, {"pipeline": "RegisterFilter"}),
        (DEPTHWISE | {"direction": "wgrad"}, {"pipeline": "NarrowWgrad"}),
        ({"groups": 4}, {"pipeline": "NarrowGroups"}),
        ({"constant_filter": True, "in_channels": 72}, {"halo": 1, "split_k": 2}),
    ],
)
@pytest.mark.thorough(keep=2)
def test_tensors_need_not_start_at_a_whole_vector(fields, wanted):
    problem = small(**fields, epilogue=["bias", "residual"])
    assert_right(problem, any_point(problem, 0, **wanted), shift=4)


@pytest.mark.parametrize(
    "fields", [{}, {"dtype": "i8"}, {"output_dtype": "f32"}, {"out_channels": 30}, NCHW]
)
def test_the_epilogue_of_a_narrow_tile_is_swizzled_by_row(fields):
    problem = small(**{"out_channels": 32} | fields)
    knobs = any_point(problem, 0, pipeline="AsyncMma", tile_n=32, split_k=1)
    seen = assert_right(problem, knobs, counters=True)
    if not fields:
        assert seen["multiply"]["counters"]["all"]["conflicts"] == 0


def test_bounds_that_do_not_fit_one_word():
    problem = small(
        batch=1, in_channels=8, input_size=[2, 33000], stride=[1, 500], dilation=[1, 16000]
    )
    assert_right(problem, tiling(32, 32, 32, 1, 1, 3, 1, "rows"))


@pytest.mark.parametrize("direction", ["fwd", "dgrad"])
@pytest.mark.parametrize(
    "fields",
    [
        {"dtype": "f32", "filter_layout": "HWIO"},
        {"dtype": "i8", "kernel_size": 5, "stride": 2},
        {"dtype": "bf16", "dilation": 2, "epilogue": ["bias", "residual", "relu"]},
        NCHW | {"in_channels": 13, "out_channels": 13, "groups": 13},
        CUBE | {"input_size": [3, 4, 5]},
        LINE,
    ],
)
def test_depthwise_kernels(direction, fields):
    problem = small(**DEPTHWISE | fields, direction=direction)
    assert points_of(problem)[0]["pipeline"] == "RegisterFilter"
    assert_right(problem, any_point(problem, str(fields), pipeline="RegisterFilter"))


def test_a_depthwise_thread_moves_whole_vectors_and_loads_each_tap_once():
    knobs = {"pipeline": "RegisterFilter"} | vars(Patch(2, 3, 8, 128))
    [only] = kernels_of(small(**DEPTHWISE)).dispatches(knobs)
    text = only.kernel.text("k")
    counts = [text.count(f"{name}.v4") for name in ("ld.global.nc", "st.global", "ld.shared")]
    assert counts == [4 * 5, 2 * 3, 2 * 9]


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(
    "fields",
    [
        {
            "in_channels": 32,
            "out_channels": 32,
            "groups": 8,
            "stride": 2,
            "batch": 4,
            "epilogue": ["bias"],
        },
        {"in_channels": 15, "out_channels": 35, "groups": 5, "dtype": "f32", **HWIO},
        NCHW | {"in_channels": 32, "out_channels": 16, "groups": 2, "dtype": "i8", "batch": 4},
    ],
)
def test_narrow_groups(direction, fields):
    problem = small(**fields, direction=direction)
    pipeline = "NarrowWgrad" if direction == "wgrad" else "NarrowGroups"
    assert_right(problem, any_point(problem, str(fields), pipeline=pipeline))


@pytest.mark.parametrize("fields", [{"stride": 2}, NCHW | {"dtype": "f32", "out_channels": 80}])
def test_a_depthwise_filter_gradient_has_a_kernel_of_its_own(fields):
    problem = small(**DEPTHWISE | fields, direction="wgrad", batch=8, input_size=12)
    assert points_of(problem)[0]["pipeline"] == "NarrowWgrad"
    seen = assert_right(problem, any_point(problem, 0, pipeline="NarrowWgrad", split_k=2))
    assert list(seen)[-2:] == ["narrow_wgrad", "finish"]


@pytest.mark.parametrize("divisor", [3, 7, 57, 641, 2**16 + 1, 2**30 + 1, 2**31 - 1])
def test_a_division_by_a_product_is_exact_for_any_index(divisor):
    last = (2**31 - 1) // divisor * divisor
    values = np.array([0, divisor - 1, divisor, last - 1, last, 2**31 - 1], np.int32)
    ptx, results = PtxKernel(1, len(values)), np.zeros_like(values)
    value = ptx.number("ld.global.u32", ptx.at(ptx.pointers[0], ptx.thread, 4))
    ptx.do("st.global.u32", ptx.at(ptx.pointers[1], ptx.thread, 4), value // divisor)
    run_kernel(ptx.text("k").encode(), "sm_80", [values, results], threads=len(values))
    assert results.tolist() == (values // divisor).tolist()


@pytest.mark.parametrize("seed", [30, 165, 249])
def test_padding_never_meets_an_infinity_outside_its_window(seed):
    problem = simplest(replace(random_case(seed)[2], input_ops=(), filter_ops=()))
    for pipeline in ("AsyncMma", "WarpgroupMma"):
        knobs = points_of(problem, pipeline=pipeline)[0]
        assert_right(problem, knobs, case=make_outlier_case(problem))


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("form", ["nchw", "stem", "strided", "line", "cube", "groups", "tiny"])
def test_f32_stays_f32_in_each_form(form, direction):
    problem = small(**FORMS[form], dtype="f32", direction=direction)
    knobs = any_point(problem, form, pipeline="AsyncFma")
    assert_right(problem, knobs)
    texts = (each.kernel.text("k") for each in kernels_of(problem).dispatches(knobs))
    assert not any("mma.sync" in text for text in texts)


@pytest.mark.parametrize(
    ("dtype", "pipeline"), [("f16", "AsyncMma"), ("f16", "WarpgroupMma"), ("f32", "AsyncFma")]
)
def test_gates_and_slopes_are_in_the_kernel(dtype, pipeline):
    problem = small(dtype=dtype, epilogue=["bias", "prelu", "gate", "residual"])
    knobs = any_point(problem, 0, pipeline=pipeline, split_k=1)
    assert names(problem, knobs) == ["multiply"]
    assert_right(problem, knobs)
