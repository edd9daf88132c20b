"""IREE's faults. Where one is no longer there, its test fails and the way round it can go."""

import pytest
from iree.compiler import ir
from iree.compiler.dialects import linalg

from tests.backends.gpu.random_problems import random_case
from tests.backends.gpu.running import mismatches
from tests.backends.gpu.spaces import NCHW, built, first, layer, space_of
from tests.support import conv
from tuner_service.backends import backend_of, build, make_target
from tuner_service.backends.gpu import faults
from tuner_service.backends.gpu.nest import preprocessed
from tuner_service.compiler.emit import emit, roots
from tuner_service.compiler.invoke import run_compiler
from tuner_service.records import DEFAULT

SMALL = {"in_channels": 16, "out_channels": 32, "input_size": [4, 16]}
POINTWISE = {"kernel_size": 1, "padding": 0}
LINE_OF_ONE = {"dtype": "f32", "input_size": [1, 1], "kernel_size": [1, 3], "padding": [0, 1]}
DILATED = {"batch": 1, "in_channels": 1, "kernel_size": [2, 8], "dilation": 2, "padding": 0}


def fault(problem, arch):
    return backend_of(target := make_target(arch)).default_fault(problem, target)


@pytest.mark.parametrize(
    ("arch", "fields", "method", "reason"),
    [
        ("sm_90", NCHW | POINTWISE, "matmul", faults.TRANSPOSED),
        ("sm_80", POINTWISE | {"direction": "wgrad"}, "matmul", faults.TRANSPOSED),
        ("sm_90", NCHW | {"filter_layout": "OHWI"}, "igemm", faults.MIXED_SUMS),
        ("gfx942", {"groups": 4, "kernel_size": [1, 5]}, "igemm", faults.MISPLACED_GROUPS),
        ("gfx1100", {"filter_layout": "OHIW"}, "igemm", faults.MIXED_SUMS),
        ("gfx942", NCHW | {"direction": "dgrad"}, "igemm", faults.MIXED_SUMS),
        ("sm_80", NCHW | DILATED | {"input_size": [6, 46]}, "threads", faults.SKIPPED_DILATION),
        (
            "gfx1201",
            NCHW | {"kernel_size": 1, "input_size": [1, 16], "padding": [0, 1]},
            "matmul",
            faults.STRANDED_PADDING,
        ),
        (
            "sm_80",
            NCHW | {"kernel_size": 1, "groups": 16, "out_channels": 16},
            "rewritten",
            faults.STRANDED_PADDING,
        ),
        (
            "gfx1100",
            LINE_OF_ONE | {"groups": 3, "in_channels": 3, "out_channels": 6},
            "threads",
            faults.STRANDED_PADDING,
        ),
        (
            "gfx942",
            {"kernel_size": 1, "in_channels": 1, "out_channels": 1},
            "rewritten",
            faults.STRANDED_PADDING,
        ),
    ],
)
@pytest.mark.thorough(keep=3)
def test_the_default_is_wrong_and_a_candidate_right(arch, fields, method, reason):
    problem = layer(**SMALL | fields)
    default = build(emit(problem), make_target(arch), DEFAULT)
    ours = built(problem, arch, first(space_of(problem, arch), method=method))
    theirs, wrong = mismatches(arch, problem, default.vmfb, ours.vmfb)
    assert "elements are wrong" in (theirs or "IREE has mended it")
    assert wrong is None
    assert fault(problem, arch) == reason


@pytest.mark.parametrize(("arch", "layouts"), [("sm_80", "NCW OIW"), ("gfx1100", "NWC WIO")])
@pytest.mark.thorough(keep=1)
def test_a_padded_batch_of_lines_gets_a_candidate_of_ours(arch, layouts):
    x, w = layouts.split()
    sizes = {"batch": 7, "in_channels": 6, "out_channels": 6, "input_size": [7], "kernel_size": [3]}
    problem = conv(**sizes, padding=1, input_layout=x, filter_layout=w, output_layout=x)
    default = build(emit(problem), make_target(arch), DEFAULT)
    points = space_of(problem, arch).points
    ours = (built(problem, arch, knobs).vmfb for knobs in (*points[:4], *points[4:200:49]))
    theirs, *wrong = mismatches(arch, problem, default.vmfb, *ours)
    assert "elements are wrong" in (theirs or "IREE has mended it")
    assert (set(wrong), fault(problem, arch)) == ({None}, faults.PADDED_LINES)


def test_a_padding_at_the_far_end_alone_is_kept_from_a_slice():
    """One phase of this dgrad is a 1x1 on dy without its first row."""
    sizes = {"in_channels": 8, "out_channels": 8, "groups": 8, "input_size": [8, 11]}
    problem = layer(**NCHW | sizes, direction="dgrad", kernel_size=[1, 5], stride=[1, 3])
    default = build(emit(problem), make_target("gfx1100"), DEFAULT)
    ours = built(problem, "gfx1100", space_of(problem, "gfx1100").points[0])
    theirs, wrong = mismatches("gfx1100", problem, default.vmfb, ours.vmfb)
    assert "elements are wrong" in (theirs or "IREE has mended it")
    assert (wrong, fault(problem, "gfx1100")) == (None, faults.STRANDED_PADDING)


@pytest.mark.parametrize("seed", [160, 293])
@pytest.mark.thorough(keep=1)
def test_an_input_that_outlasts_its_windows_is_not_padded_early(seed):
    arch, _, problem = random_case(seed)
    assert fault(problem, arch) == faults.NEGATIVE_PADDING
    assert "must be non-negative" in build(emit(problem), make_target(arch), DEFAULT).message
    built(problem, arch, space_of(problem, arch).points[0])


@pytest.mark.parametrize("arch", ["sm_70", "sm_75"])
def test_f16_compiles_only_without_the_matrix_unit(arch):
    problem = layer(**SMALL)
    assert build(emit(problem), make_target(arch), DEFAULT).status == "compile_error"
    assert fault(problem, arch) == faults.MISSING_MMA
    space = space_of(problem, arch)
    assert {knobs["method"] for knobs in space.points} == {"shared", "threads"}
    built(problem, arch, space.points[0])


def test_a_space_is_listed_where_the_compiler_crashes_on_its_default():
    problem = layer(**POINTWISE, batch=1, in_channels=128, input_size=[1, 8])
    assert "SIGFPE" in build(emit(problem), make_target("gfx950"), DEFAULT).message
    assert fault(problem, "gfx950") == faults.SKINNY_CRASH
    space = space_of(problem, "gfx950")
    assert space.default_config == DEFAULT.config
    assert mismatches("gfx950", problem, built(problem, "gfx950", space.points[0]).vmfb) == [None]


@pytest.mark.parametrize(
    ("arch", "fields"),
    [
        ("sm_90", {}),
        ("sm_90", NCHW),
        ("sm_90", NCHW | {"direction": "dgrad"}),
        ("sm_90", NCHW | POINTWISE | {"dtype": "f32"}),
        ("sm_75", {"dtype": "f32"}),
        ("gfx942", NCHW | POINTWISE),
        ("gfx942", {"groups": 4}),
        ("gfx1100", {"stride": 2, "input_size": 16}),
        ("gfx1100", NCHW | {"stride": 2, "input_size": 16, "padding": 0}),
        ("gfx942", {"filter_layout": "HWIO", "direction": "wgrad"}),
    ],
)
def test_a_right_default_is_not_accused(arch, fields):
    assert not fault(layer(**fields), arch)


def test_a_transposed_result_keeps_mma_sync_from_the_direct_method():
    def methods(arch):
        return {knobs["method"] for knobs in space_of(layer(**NCHW | SMALL), arch).points}

    assert methods("gfx942") - methods("sm_80") == {"direct"}


def test_the_filters_that_turbine_s_pipeline_moves_are_foreseen():
    target = make_target("gfx942")
    problems = [random_case(seed)[2] for seed in range(100)]
    problems.append(layer(**POINTWISE, direction="dgrad", in_channels=384, out_channels=384))
    problems = [problem for problem in problems if len(roots(problem)) == 1]
    source = "".join(emit(each).replace("@main", f"@f{i}") for i, each in enumerate(problems))
    text = run_compiler([*target.flags, "--compile-to=preprocessing"], source=source)
    module, seen = ir.Module.parse(text, ir.Context()), set()

    def visit(op):
        if op.name.startswith("linalg.") and op.results and len(op.operands) == 3:
            seen.add((*map(str, linalg.get_indexing_maps(op)), tuple(op.operands[1].type.shape)))
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    ops = [(root, preprocessed(root, target)) for each in problems for root in roots(each)]
    assert sum(before != after for before, after in ops) >= 5
    assert not [op for _, op in ops if (*op.maps, op.shapes[1]) not in seen]


@pytest.mark.parametrize("step", ["relu", "hardswish"])
def test_a_step_keeps_nan_though_amds_maximum_drops_it(step):
    problem = layer(**SMALL | POINTWISE, epilogue=[step])
    default = build(emit(problem), make_target("gfx942"), DEFAULT)
    kind = "outliers, infinities and NaN"
    assert mismatches("gfx942", problem, default.vmfb, kind=kind) == [None]
