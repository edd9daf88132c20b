"""Winograd's outputs depend on their own windows alone, and ordinary data keeps to Winograd."""

from functools import cache

import numpy as np
import pytest

from tests.backends.cpu.widths import AVX2, AVX512, runnable
from tests.compiler.running import built_together, machine
from tests.support import conv
from tuner_service.backends import make_space
from tuner_service.problem.reference import sums

LAST = {"input_layout": "NHWC", "output_layout": "NHWC"}
WHOLE, TILED = {"pipeline": "ChannelsLast"}, {"pipeline": "RegisterTiled"}
PLANNED = LAST | {"constant_filter": True}
ROW = PLANNED | {"kernel_size": [1, 7], "input_size": [3, 151]}
KERNELS = {
    "4x4": (AVX2, PLANNED, WHOLE | {"outputs": 4, "staged": 1}),
    "2x2": (AVX512, PLANNED | {"input_size": [10, 17]}, WHOLE | {"outputs": 2, "staged": 0}),
    "wide padding": (AVX512, PLANNED | {"padding": [4, 0]}, WHOLE | {"outputs": 4}),
    "dgrad": (AVX2, PLANNED | {"direction": "dgrad", "padding": 3}, WHOLE | {"outputs": 4}),
    "row": (AVX2, ROW | {"dilation": [1, 2], "padding": [0, 6]}, WHOLE | {"axes": 1}),
    "causal": (AVX512, ROW | {"pad_left": [0, 6], "pad_right": [0, 0], "padding": None}, WHOLE),
    "pixels": (AVX512, {}, TILED | {"vector_axis": "width"}),
    "channels": (AVX2, LAST | {"padding": 3}, TILED | {"vector_axis": "out_channel", "panels": 1}),
    "wgrad": (AVX2, {"direction": "wgrad"}, TILED),
}
SIZES = {"in_channels": 37, "out_channels": 41, "input_size": [19, 22], "batch": 2}
HUGE = 30, 100, 1e3, 1e4, 1e6, -1e12, 1e30, np.inf, -np.inf, np.nan


def problem_of(name):
    return conv(**SIZES | KERNELS[name][1])


@cache
def modules(arch):
    target, pairs = runnable(arch, threads=2), {}
    for name, (its_arch, _, knobs) in KERNELS.items():
        if its_arch == arch:
            space = make_space(problem := problem_of(name), target)
            wanted = (knobs | {"algorithm": "winograd"}).items()
            point = next(each for each in space.points if wanted <= each.items())
            pairs[name] = problem, space.candidate(point)
    return dict(zip(pairs, built_together(pairs.values(), target), strict=True))


def run(name, *arguments):
    module, device = modules(KERNELS[name][0])[name], machine("local-task")
    program = device.load(module.vmfb, module.function)
    result = device.upload(np.full(problem_of(name).operands[2].shape, np.nan), "f32")
    program.bind([*(device.upload(each, "f32") for each in arguments), result.get_buffer()])
    program.call()
    return device.download(result)


def nchw(operand, values):
    return values.transpose([operand.layout.index(axis) for axis in "NCHW"])


def operands(problem, seed):
    """Two arguments, and views of them in NCHW. A filter's has the source's channels second."""
    rng, (first, second, _) = np.random.default_rng(seed), problem.operands
    x, w = (rng.standard_normal(each.shape, np.float32) for each in (first, second))
    views = {"fwd": w, "dgrad": w.swapaxes(0, 1)}
    return rng, x, w, nchw(first, x), views.get(problem.direction, w)


def somewhere(rng, view):
    """Often at an edge."""
    return tuple(rng.choice([0, size - 1, *rng.integers(size, size=2)]) for size in view.shape)


def one_element(rng, x, w, huge):
    x[somewhere(rng, x)] = huge


def among_zeros(rng, x, w, huge):
    x[...] = 0
    one_element(rng, x, w, huge)


def a_region(rng, x, w, huge):
    x[:, :, : rng.integers(1, 6), : rng.integers(1, 6)] = huge


def in_tiny_data(rng, x, w, huge):
    one_element(rng, x, w, huge)
    x *= 1e-25


def behind_a_large_channel(rng, x, w, huge):
    x[somewhere(rng, x[:, :1])] = huge
    x[:, 5] *= 1e6
    w[:, 5] *= 1e-6


def in_the_second_operand(rng, x, w, huge):
    for _ in range(2):
        w[somewhere(rng, w)] = huge


def usual_size(values, direction):
    """A wgrad has no other outputs to show what an outlier is usually multiplied by."""
    sizes = np.abs(values)
    if direction == "wgrad":
        return np.maximum(sizes, np.nanmedian(sizes, (0, 2, 3), keepdims=True))
    return sizes


def assert_local(name, x, w):
    """Each output is as close as the products in its own window allow."""
    problem, got = problem_of(name), run(name, x, w)
    with np.errstate(invalid="ignore"):
        expected = sums(problem, [x, w])
        sizes = sums(problem, [usual_size(each, problem.direction) for each in (x, w)])
    finite = np.isfinite(expected)
    assert np.array_equal(got[~finite], expected[~finite], equal_nan=True)
    if problem.direction != "wgrad":
        sizes = sizes.max(problem.operands[2].layout.index("C"), keepdims=True)
    bound = np.broadcast_to(1e-4 * sizes, finite.shape)
    assert (np.abs(got[finite] - expected[finite]) <= bound[finite]).all()


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize(
    "place", [one_element, among_zeros, a_region, in_tiny_data, behind_a_large_channel]
)
@pytest.mark.thorough(keep=15)
def test_an_odd_value_stays_in_its_windows(name, place):
    for seed, huge in enumerate(HUGE):
        rng, x, w, *views = operands(problem_of(name), seed)
        place(rng, *views, huge)
        assert_local(name, x, w)


@pytest.mark.parametrize("name", [name for name in KERNELS if name != "wgrad"])
def test_an_outlier_under_a_weight_of_zero_leaves_no_trace(name):
    for seed in range(20):
        rng, x, w, source, taps = operands(problem := problem_of(name), seed)
        taps[rng.random(taps.shape) < 0.3] = 0
        one_element(rng, source, taps, 1e9)
        np.testing.assert_allclose(run(name, x, w), sums(problem, [x, w]), rtol=1e-5, atol=1e-3)


def test_an_outlier_of_the_gradient_spares_the_taps_that_meet_padding():
    for seed in range(20):
        rng, x, dy, *views = operands(problem_of("wgrad"), seed)
        in_the_second_operand(rng, *views, 1e7)
        assert_local("wgrad", x, dy)


@pytest.mark.parametrize("name", sorted(KERNELS.keys() - {"wgrad", "row", "causal"}))
def test_ordinary_data_is_not_summed_directly(name):
    """With one tap for each output channel, a direct sum would be one rounded product."""
    problem = problem_of(name)
    rng, x, w, source, taps = operands(problem, 0)
    scales = 2.0 ** rng.integers(-10, 10, source.shape[1])
    source[...] = np.maximum(source - 0.5, 0) * scales[:, None, None]
    source[:, :, :, -5:] = source[:, :, :3] = 0
    taps[...] = 0
    for output in range(len(taps)):
        channel = output % len(scales)
        taps[output, channel, 1, 1] = rng.uniform(0.5, 1) / scales[channel]
    result = problem.operands[2]
    got, exact = nchw(result, run(name, x, w)), nchw(result, sums(problem, [x, w]))
    differs = (got != exact.astype(np.float32)).any(1)
    assert differs[exact.any(1)].mean() > 0.9
    empty = nchw(result, sums(problem, [x, np.ones_like(w)])) == 0
    assert empty.any() and not got[empty].any()


def test_an_ordinary_gradient_is_not_summed_directly():
    """With one position of ones in the gradient, the direct sums would be elements of x."""
    problem = problem_of("wgrad")
    _, x, dy, *_ = operands(problem, 0)
    x, dy[...], dy[0, :, 9, 9] = np.maximum(x, 0), 0, 1
    assert (run("wgrad", x, dy) != sums(problem, [x, dy])).any((0, 2, 3)).mean() > 0.8


@pytest.mark.parametrize("name", ["row", "causal"])
def test_an_ordinary_row_is_not_summed_directly(name):
    """With one tap for each output channel, a direct sum would be one rounded product."""
    rng, x, w, source, taps = operands(problem := problem_of(name), 0)
    source[...], taps[...] = np.maximum(source - 0.5, 0), 0
    for output in range(len(taps)):
        taps[output, output % source.shape[1], 0, -1] = rng.uniform(0.5, 1)
    differs = run(name, x, w) != sums(problem, [x, w]).astype(np.float32)
    assert differs.any(-1).mean() > 0.9
