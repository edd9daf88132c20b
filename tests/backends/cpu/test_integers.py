import ctypes
import random
import re
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from tests.backends.cpu.widths import AVX2, AVX512, runnable, skip_unless_host_has
from tests.compiler.running import machine
from tests.quantized import ENDINGS, OPERANDS, REQUANTIZE, assert_all_right, one_module
from tests.support import conv, require
from tuner_service.backends import make_space, make_spec, make_target
from tuner_service.backends.cpu.channels_last.int8 import layer as int8_layer
from tuner_service.backends.cpu.channels_last.int8.dots import Dot, best_dot
from tuner_service.backends.cpu.host import features_of
from tuner_service.compiler.emit import emit
from tuner_service.compiler.invoke import run_compiler
from tuner_service.problem.reference import reference
from tuner_service.records import Pins

LAST = {"input_layout": "NHWC", "output_layout": "NHWC", "constant_filter": True}
USUAL = OPERANDS[0] | LAST | {"output_dtype": "u8", "epilogue": REQUANTIZE}
SHAPES = [
    {"in_channels": 20, "out_channels": 24, "input_size": [5, 9]},
    {"in_channels": 3, "input_layout": "NCHW", "kernel_size": 5, "stride": 2, "batch": 2},
    {"in_channels": 24, "out_channels": 35, "kernel_size": 1, "padding": 0, "input_size": 5},
    {"in_channels": 21, "out_channels": 21, "groups": 21, "input_size": 7},
    {"in_channels": 10, "groups": 2, "dilation": 2, "filter_layout": "HWIO", "input_size": 6},
    {"in_channels": 32, "out_channels": 32, "groups": 32, "stride": 2, "input_size": 8},
    {"out_channels": 3, "output_layout": "NCHW", "constant_filter": False},
]


def problem(seed):
    """The last ending scales in i32, which is left to the kernels for a root op."""
    shape, operands, ending = (each[seed % len(each)] for each in (SHAPES, OPERANDS, ENDINGS[:-1]))
    return conv(**LAST | shape | operands | ending)


def some_candidate(problem, target, seed=0, **wanted):
    space = make_space(problem, target)
    wanted["pipeline"] = "ChannelsLast"
    points = [knobs for knobs in space.points if wanted.items() <= knobs.items()]
    return space.candidate(random.Random(seed).choice(points))


def assert_seeds_right(seeds, target, uri="local-sync"):
    problems = list(map(problem, seeds))
    candidates = list(map(some_candidate, problems, [target] * len(seeds), seeds))
    assert_all_right(problems, candidates, target, uri)


@pytest.mark.parametrize(
    ("arch", "seeds"), [("cpu", [0, 1, 3]), (AVX2, [2, 5]), (AVX512, [4, 6])], ids=str
)
def test_the_kernels_equal_the_reference(arch, seeds):
    """The host's own target adds the dot product that it has."""
    assert_seeds_right(seeds, runnable(arch))


def with_vnni(feature, threads=1):
    flags = [f"--iree-llvmcpu-target-cpu-features=+{feature}"]
    return make_target(AVX512 if "512" in feature else AVX2, threads=threads, flags=flags)


@contextmanager
def emulated_vnni(folder):
    """On the calling thread."""
    skip_unless_host_has("avx2")
    require(shutil.which("cc"), "a C compiler")
    source, path = Path(__file__).with_name("vnni.c"), folder / "vnni.so"
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", path], check=True)
    (library := ctypes.CDLL(path)).start()
    try:
        yield
    finally:
        library.stop()
    assert ctypes.c_long.in_dll(library, "emulated").value


@pytest.mark.parametrize("start", range(0, 35, 7))
@pytest.mark.parametrize("feature", ["avx512vnni", "avxvnni"])
@pytest.mark.thorough(keep=2)
def test_vnni_kernels_equal_the_reference(feature, start, tmp_path):
    """Every shape, with operands for `vpdpbusd` and for `vpdpwssd`."""
    seeds, target = range(start, start + 7), with_vnni(feature, threads=2)
    if feature == "avxvnni" and feature not in features_of(make_target("cpu")):
        with emulated_vnni(tmp_path):
            assert_seeds_right(seeds, target)
        return
    skip_unless_host_has(feature)
    assert_seeds_right(seeds, target, "local-task")


class SpelledOut(Dot):
    """What `vpdpbusd` computes, for a CPU that lacks it."""

    def multiply_add(self, out, x, w, total):
        for shift in 0, 8, 16, 24:
            one, other = (out.apply("arith.shli", each, shift) for each in (x, w))
            factors = out.apply("arith.shrui", one, 24), out.apply("arith.shrsi", other, 24)
            total = out.fma(*factors, total)
        return total


@pytest.mark.parametrize(("arch", "seeds"), [(AVX2, [11, 7]), (AVX512, [15, 30])], ids=str)
@pytest.mark.thorough(keep=1)
def test_kernels_on_bytes_equal_the_reference_on_two_threads(arch, seeds, monkeypatch):
    """Seed 7 has a filter with zero points, and so `vpmaddwd` itself."""

    def dot(layer, features, lanes):
        bytewise = best_dot(layer, {"avxvnni", "avx512vnni"}, lanes).depth == 4
        return SpelledOut("bytes", "u8") if bytewise else best_dot(layer, features, lanes)

    monkeypatch.setattr(int8_layer, "best_dot", dot)
    assert_seeds_right(seeds, runnable(arch, threads=2), "local-task")


@pytest.mark.parametrize(("arch", "way"), [("cpu", "direct"), (AVX2, "winograd")])
def test_the_largest_products_do_not_saturate(arch, way):
    """Two of them pass 2^15, where `vpmaddubsw` stops. Winograd's sums are larger still."""
    target, device, rng = runnable(arch), machine("local-sync"), np.random.default_rng(0)
    layer = conv(**LAST, in_channels=64, input_size=(7, 10), dtype="u8", filter_dtype="i8")
    x, w = rng.choice([255, 255, 0], layer.shape("x")), rng.choice([-128, 127], layer.shape("w"))
    w[0] = -128
    vmfb = one_module([layer], [some_candidate(layer, target, algorithm=way)], target)
    program, expected = device.load(vmfb, "main0"), reference(layer, [x, w])
    result = device.upload(0 * expected, "i32")
    program.bind([device.upload(x, "u8"), device.upload(w, "i8"), result.get_buffer()])
    assert np.array_equal(device.download(program.call()[0]), expected)


def test_winograd_is_left_out_if_asked_or_if_it_could_overflow():
    def ways(channels, pins=Pins()):
        layer = conv(**USUAL | OPERANDS[2], in_channels=channels, input_size=28)
        return {
            knobs["algorithm"] for knobs in make_space(layer, make_target("znver3"), pins).points
        }

    assert "winograd" in ways(896)
    assert ways(928) == ways(896, Pins(winograd=False)) == {"direct"}


@pytest.mark.parametrize(
    ("arch", "feature", "operands", "instruction"),
    [
        (AVX512, "avx512vnni", 1, "vpdpbusd"),
        (AVX2, "avxvnni", 2, "vpdpwssd"),
        ("neoverse-n1", "dotprod", 0, "sdot"),
    ],
)
def test_each_cpu_gets_its_instruction(arch, feature, operands, instruction):
    small = {"filter_dtype": None, "input_size": 2, "out_channels": 4}
    layer = conv(**USUAL | small | OPERANDS[operands])
    target = with_vnni(feature) if "vnni" in feature else make_target(arch)
    candidate = some_candidate(layer, target)
    with tempfile.TemporaryDirectory() as folder:
        flags = make_spec(target, candidate.entries).write(Path(folder))
        dump = f"--iree-hal-dump-executable-intermediates-to={folder}"
        run_compiler([*flags, dump, f"-o={folder}/module.vmfb"], source=emit(layer))
        code = "".join(path.read_text() for path in Path(folder).glob("*.s"))
    found = set(re.findall(r"\b(?:vpdp\w+|vpmadd\w+|[su]dot)\b", code))
    assert found == {instruction} == {candidate.knobs["instruction"]}
    skip_unless_host_has(feature)
    assert_all_right([layer], [candidate], target)
