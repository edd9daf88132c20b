import random
from dataclasses import replace

import numpy as np
import pytest

from tests.backends.cpu.layers import KINDS, random_layer
from tests.backends.cpu.widths import (
    AVX2,
    AVX512,
    WIDTHS,
    both_widths,
    runnable,
    skip_unless_host_has,
)
from tests.compiler.running import assert_right
from tests.support import conv
from tuner_service.backends import build, make_space, make_spec, make_target
from tuner_service.backends.cpu.channels_last.families import PIPELINE, Winograd1dFamily
from tuner_service.backends.cpu.channels_last.space import _layer_of
from tuner_service.compiler.emit import emit
from tuner_service.compiler.invoke import run_compiler
from tuner_service.records import Candidate, Module, Pins

LAST = {"input_layout": "NHWC", "output_layout": "NHWC", "constant_filter": True}
WIDE = LAST | {"in_channels": 40, "out_channels": 72, "input_size": 19}


def own(space, **knobs):
    wanted = (knobs | {"pipeline": PIPELINE}).items()
    return [point for point in space.points if wanted <= point.items()]


def check(problem, candidate, target):
    assert_right(problem, candidate, target, "local-task" if target.threads > 1 else "local-sync")


@pytest.mark.parametrize("seed", range(3 * len(KINDS)))
@pytest.mark.thorough(keep=9)
def test_a_random_layer_is_right(seed):
    problem = random_layer(seed)
    target = runnable(WIDTHS[seed % 2], threads=1 + seed % 3)
    space = make_space(problem, target)
    points = own(space, algorithm="winograd") or own(space)
    check(problem, space.candidate(random.Random(seed).choice(points)), target)


@pytest.mark.parametrize("seed", [100, 101, 104, 103, 105])
@pytest.mark.thorough(keep=2)
def test_the_kernels_serve_a_filter_that_is_no_constant(seed):
    problem, target = replace(random_layer(seed), constant_filter=False), runnable(WIDTHS[seed % 2])
    space = make_space(problem, target)
    check(problem, space.candidate(own(space)[0]), target)


@pytest.mark.parametrize("layout", ["OIHW", "HWIO", "IHOW"])
@both_widths
@pytest.mark.thorough(keep=2)
def test_such_a_filter_is_packed_in_vectors(layout, arch):
    problem = conv(in_channels=10, out_channels=86, groups=2, stride=2, filter_layout=layout)
    space = make_space(problem, target := runnable(arch, threads=2))
    candidate = space.candidate(own(space, fold=1)[0])
    assert "xi64>" not in candidate.entries[0].config
    assert_right(problem, candidate, target)


@pytest.mark.parametrize(("dtype", "arch"), [("f16", AVX512), ("bf16", AVX2)])
def test_an_input_is_rounded_to_its_type_after_its_steps(dtype, arch):
    problem = conv(**LAST, dtype=dtype, input_ops=[{"op": "scale", "value": 0.37}])
    space = make_space(problem, target := runnable(arch), Pins(winograd=False))
    assert_right(problem, space.candidate(space.points[0]), target)


@pytest.mark.parametrize("fields", [{"kernel_size": 1, "padding": 0}, {"stride": 2}])
@both_widths
@pytest.mark.thorough(keep=2)
def test_a_deep_layer_is_summed_in_passes(fields, arch):
    problem = conv(**WIDE | fields | {"in_channels": 600, "input_size": 9}, epilogue=["bias"])
    target = replace(runnable(arch, threads=2), caches=(2**14, 2**17))
    space = make_space(problem, target)
    knobs = next(point for point in own(space) if point["passes"] > 1)
    assert_right(problem, space.candidate(knobs), target, "local-task")


def test_no_winograd_leaves_the_direct_kernels():
    space = make_space(conv(**WIDE), make_target(AVX2), Pins(winograd=False))
    assert {point["algorithm"] for point in space.points} == {"direct"}


@pytest.mark.parametrize(("arch", "feature"), [("x86-64-v2", "sse4.2"), ("neoverse-n1", "dotprod")])
def test_other_vector_units_get_kernels(arch, feature):
    problem, target = conv(**WIDE, epilogue=["bias", "gelu"]), make_target(arch)
    space = make_space(problem, target)
    candidate = space.candidate(space.points[0])
    assert isinstance(build(emit(problem), target, candidate), Module)
    skip_unless_host_has(feature)
    assert_right(problem, candidate, target)


@pytest.mark.parametrize(("dtype", "stored", "outputs"), [("f32", "f4", 4), ("i8", "i1", 2)])
def test_a_filter_that_grows_is_still_packed_at_compile_time(dtype, stored, outputs, tmp_path):
    problem = conv(**LAST, in_channels=256, out_channels=192, input_size=56, dtype=dtype)
    space = make_space(problem, target := runnable(AVX2))
    candidate = space.candidate(own(space, algorithm="winograd", outputs=outputs, staged=1)[0])
    kind = f"tensor<192x256x3x3x{dtype}>"
    head, body = emit(problem).replace(f", %arg1: {kind}", "").split("\n", 1)
    data = np.arange(192 * 256 * 9).astype(stored).tobytes().hex()
    source = f'{head}\n%arg1 = arith.constant dense<"0x{data}"> : {kind}\n{body}'
    flags = make_spec(target, candidate.entries).write(tmp_path)
    flow = run_compiler([*flags, "--compile-to=flow"], source=source)
    assert flow.count("flow.dispatch ") == 1
    assert "util.initializer" not in flow


def test_a_whole_entry_leaves_another_problem_alone():
    problem, target = conv(**WIDE, epilogue=["relu"]), make_target(AVX2)
    space = make_space(problem, target)
    trial = build(emit(conv(**WIDE, epilogue=["tanh"])), target, space.candidate(space.points[0]))
    assert trial.status == "not_applied"


@pytest.mark.parametrize("arch", ["x86-64-v3", "x86-64-v4", "znver4"])
@pytest.mark.parametrize("kernel", [1, 3])
def test_large_integer_layers_get_kernels_that_prefetch(arch, kernel):
    sizes = {"in_channels": 256, "out_channels": 256, "input_size": 56, "kernel_size": kernel}
    space = make_space(conv(**LAST | sizes, dtype="i8", padding=kernel // 2), make_target(arch))
    for knobs in own(space)[:4]:
        assert "memref.prefetch" in space.candidate(knobs).entries[0].config


@pytest.mark.parametrize("seed", range(16))
@pytest.mark.thorough(keep=4)
def test_winograd_along_a_row_is_right(seed):
    rng = random.Random(seed)
    taps, dilation = rng.choice([3, 4, 5, 7, 11, 16]), rng.choice([1, 1, 2, 5])
    span = (taps - 1) * dilation
    problem = conv(
        dtype=rng.choice(["f32", "f32", "f16"]),
        batch=rng.randint(1, 2),
        in_channels=rng.choice([8, 13, 32, 256]),
        out_channels=rng.choice([3, 16, 41]),
        input_size=[span + rng.choice([1, 30, 407])],
        kernel_size=taps,
        dilation=dilation,
        padding=rng.choice([0, span // 2, span + 1]),
        input_layout="NWC",
        output_layout="NWC",
        constant_filter=seed % 4 > 0,
        input_ops=rng.choice([[], ["relu"]]),
        epilogue=rng.choice([[], ["bias", "residual"], ["prelu"], ["gate", "tanh"]]),
    )
    target = runnable(WIDTHS[seed % 2], threads=1 + seed % 3)
    layer = _layer_of(problem, target)
    family = Winograd1dFamily(layer, Pins())
    knobs = rng.choice(list(family.points))
    check(problem, Candidate(knobs, (family.emit(family.point(knobs)),)), target)


@pytest.mark.parametrize("fields", [{}, {"kernel_size": 1, "padding": 0}, {"groups": 8}])
def test_gates_and_prelus_are_fused_on_both_sides(fields):
    steps = {"input_ops": ["gate", "prelu"], "epilogue": ["prelu", "gate"]}
    problem, target = conv(**WIDE | fields | steps, batch=3), runnable(AVX2)
    space = make_space(problem, target)
    check(problem, space.candidate(space.points[0]), target)


@pytest.mark.thorough(keep=3)
@pytest.mark.parametrize(
    ("fields", "algorithm"),
    [
        ({}, "winograd"),
        ({"dtype": "f16", "input_size": [13, 22]}, "winograd"),
        ({"direction": "dgrad"}, "winograd"),
        ({"direction": "dgrad", "stride": 2, "epilogue": ["relu"]}, "direct"),
        ({"constant_filter": True, "output_layout": "NHWC", "epilogue": ["residual"]}, "winograd"),
        ({"constant_filter": True, "epilogue": ["bias", "silu"], "groups": 2}, "direct"),
        ({"input_size": [333], "kernel_size": 7}, "winograd"),
    ],
)
def test_channels_first_may_run_between_transpositions(fields, algorithm):
    problem = conv(**{"in_channels": 42, "out_channels": 70, "input_size": 20, "batch": 2} | fields)
    space = make_space(problem, target := runnable(AVX2, threads=2))
    check(problem, space.candidate(own(space, transposed=1, algorithm=algorithm)[0]), target)
