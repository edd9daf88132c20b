"""Whole models on the CPU against ONNX Runtime, and what a second build reuses."""

import random
import re

import numpy as np
import onnx
import pytest

from tests.build.kinds import KINDS, network
from tests.graph.onnx_ops.running import built, results
from tests.graph.sketch import Sketch, assert_close, run
from tuner_service import compile_model
from tuner_service.backends.cpu import host
from tuner_service.build import mlir


def check(model, calls, device="local-sync"):
    compiled = built(model, device, accept="predicted")
    assert (compiled.warnings, {x.status for x in compiled.layers}) == ([], {"unmeasured"})
    found = results(compiled.module, "net", [[x] for x in calls], device)
    for x, got in zip(calls, found, strict=True):
        assert_close(got, run(model, {"x0": x}), 1e-4)
    return compiled.module


@pytest.mark.thorough(keep=3)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("device", ["local-sync", "local-task"])
def test_each_kind_of_network_at_any_size(kind, device):
    rng, (model, x) = np.random.default_rng(0), network(kind, 1, dynamic=(0, 2, 3))
    check(model, [x, rng.standard_normal((3, 3, 20, 4), np.float32)], device)


def test_producers_write_a_concatenation_in_place():
    model, x = network("unet", 2)
    module = check(model, [x])
    assert module.count(b"_concat\0") <= 1  # The resize takes no wider rows.
    assert b"copy_buffer" not in module


@pytest.mark.parametrize("length", [(301,), ("n",)])
def test_a_vocoders_layers_take_winograd_at_any_length(length):
    s = Sketch()
    x = s.input(1, 32, 301)
    y = s.conv(s("LeakyRelu", x), 32, 7, dilations=[3], pads=[9, 9])
    model = s.model(s("Add", x, s.conv(s("LeakyRelu", y), 32, 11)))
    lengths = [301]
    if length == ("n",):
        model.graph.input[0].type.tensor_type.shape.dim[2].dim_param, lengths = "n", [1, 77, 301]
    calls = [np.random.default_rng(n).standard_normal((1, 32, n), np.float32) for n in lengths]
    assert b"winograd1d" in check(model, calls)


def test_other_weights_need_no_compile(monkeypatch):
    (first, x), (second, _) = (network("resnet", 1, seed=seed) for seed in (0, 1))
    check(first, [x])
    monkeypatch.setattr(mlir, "run_compiler", None)
    check(second, [x])


def test_a_module_is_hardly_larger_than_its_weights(tmp_path):
    s = Sketch()
    onnx.save(s.model(s.conv(s.conv(s.input(1, 3, 28, 28), 256), 256)), path := tmp_path / "m.onnx")
    module = compile_model(path, device="local-sync", accept="predicted").module
    assert b"winograd" in module
    assert len(module) < 1.1 * path.stat().st_size


@pytest.mark.thorough(keep=2)
@pytest.mark.parametrize("seed", range(10))
def test_a_depthwise_layer_runs_in_bands_with_its_neighbours(seed, monkeypatch):
    monkeypatch.setattr(host, "cache_sizes", lambda: (2**14, 2**15))
    rng, s = random.Random(seed), Sketch(seed)
    taps, stride, dilation = rng.choice([(3, 1, 1), (3, 2, 1), (5, 1, 1), (5, 2, 1), (3, 1, 3)])
    wide, pad = rng.choice([48, 61, 96]), rng.choice([0, taps // 2 * dilation, 4])
    x = s.conv(s.input(1 + seed % 2, 3, rng.randint(37, 45), rng.randint(30, 41)), 12)
    y = s("Clip", s.conv(x, wide, 1), 0.0, 6.0)
    window = {"strides": [stride] * 2, "dilations": [dilation] * 2, "pads": [pad] * 4}
    y = s("HardSwish", s.conv(y, wide, taps, group=wide, **window))
    narrow = s.conv(y, 12, 1)
    keeps_size = stride == 1 and pad == taps // 2 * dilation
    outputs = [s("Add", narrow, x) if keeps_size else narrow, *[y] * (seed % 3 == 2)]
    model = s.model(*outputs)
    shape = [dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim]
    given = np.random.default_rng(seed).standard_normal(shape, np.float32)
    assert b"bands_12_" in check(model, [given], ("local-sync", "local-task")[seed // 2 % 2])


@pytest.mark.thorough(keep=3)
@pytest.mark.parametrize("seed", range(16))
def test_thin_layers_run_in_bands(seed, monkeypatch):
    monkeypatch.setattr(host, "cache_sizes", lambda: (2**12, 3 * 2**16))
    rng, s, rank = random.Random(seed), Sketch(seed), 1 + (seed % 4 > 0)
    sizes = (
        [rng.randint(290, 310), rng.randint(65, 70)] if rank == 2 else [rng.randint(19_000, 20_000)]
    )
    y = s.conv(x := s.input(1 + seed % 3 // 2, 3, *sizes), rng.choice([16, 17, 20]))
    taps, dilation = rng.choice([(3, 1), (3, 1), (5, 1), (3, 2)] if rank == 2 else [(7, 3), (5, 1)])
    pads = [rng.choice([0, taps // 2 * dilation, 5])] * 2 * rank
    y = s.conv(s("Relu", y), 16, taps, dilations=[dilation] * rank, pads=pads)
    if seed % 5 == 3:
        y = s("ConvTranspose", y, s.random(16, 4, *[4] * rank), strides=[2] * rank)
    else:
        y = s.conv(
            s("Tanh", y), rng.choice([3, 16]), rng.choice([1, 3]), strides=[1 + seed % 2] * rank
        )
    given = [np.random.default_rng(seed).standard_normal(s.shape(x), np.float32) for _ in "ab"]
    given[1][0, 0, 100] *= 300  # For Winograd's repair.
    module = check(s.model(y), given, ("local-sync", "local-task")[seed // 2 % 2])
    assert re.search(rb"_bands_3_\d+_16_\d", module)


@pytest.mark.thorough(keep=2)
@pytest.mark.parametrize("seed", range(16))
def test_a_layer_reads_through_a_reflecting_pad_or_a_nearest_resize(seed):
    rng, s, rank, batch = random.Random(seed), Sketch(seed), 1 + (seed % 4 > 0), 1 + seed % 2
    sizes = [rng.randint(14, 23) if rank == 2 else 200 for _ in range(rank)]
    x = s.conv(s.input(batch, 3, *sizes), rng.choice([16, 24, 35]))
    y, (taps, stride) = s("LeakyRelu", x), rng.choice([(3, 1), (3, 1), (5, 1), (3, 2)])
    if seed % 3:
        pads = np.array([n for _ in "ab" for n in (0, 0, *rng.choices([0, 1, 3], k=rank - 1), 2)])
        y = s("Pad", y, pads, mode=rng.choice(["reflect", "edge"]))
    else:
        y = s("Resize", y, "", np.array([1, 1, *rng.choices([2, 3], k=rank)], "f4"), mode="nearest")
    y = s.conv(y, 32, taps, strides=[stride] * rank, pads=[rng.choice([0, 1])] * 2 * rank)
    model, calls = s.model(y, s("Neg", x)), [sizes]
    if seed % 5 > 2:
        for axis, dim in enumerate(model.graph.input[0].type.tensor_type.shape.dim[2:]):
            dim.dim_param = f"n{axis}"
        calls.append([5] * rank)
    given = [np.random.default_rng(0).standard_normal((batch, 3, *n), np.float32) for n in calls]
    given.append(given[0].copy())
    given[-1][0, 0, 1] *= 300  # For Winograd's repair.
    assert b"_resample" not in check(model, given, ("local-sync", "local-task")[seed // 8])
