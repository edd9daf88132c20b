"""Run on whatever Vulkan device there is: in CI, Mesa's software one."""

import pytest

from tests.backends.gpu.spaces import NCHW, first, layer
from tests.compiler.running import assert_right
from tests.support import require
from tuner_service.backends import make_space, make_target
from tuner_service.backends.devices import attach
from tuner_service.errors import InputError
from tuner_service.records import Pins

TINY = {"dtype": "f32", "in_channels": 8, "out_channels": 8, "input_size": [8, 8]}


@pytest.fixture(scope="module")
def target():
    try:
        return attach("vulkan").target
    except InputError:
        return require(None, "a Vulkan driver")


@pytest.mark.parametrize(
    ("fields", "method", "split_k"),
    [
        ({"batch": 1}, "folded", None),
        (NCHW | {"dtype": "f16", "epilogue": ["bias", "relu"]}, "folded", None),
        ({"stride": 2, "dtype": "i8", "epilogue": ["relu"]}, "folded", None),
        ({"direction": "dgrad", "groups": 2}, "folded", None),
        ({"filter_layout": "HWIO"}, "threads", None),
        (NCHW | {"groups": 8}, "threads", None),
        ({"kernel_size": 1, "padding": 0}, "threads", None),
        ({}, "default", None),
        ({"direction": "wgrad", "batch": 4, "dtype": "f16"}, "folded", 2),
        ({"direction": "wgrad", "batch": 1, "stride": 2}, "threads", 8),
        ({"direction": "wgrad", "kernel_size": 1, "stride": 2}, "threads", 5),
    ],
)
@pytest.mark.thorough(keep=3)
def test_a_candidate_is_right(target, fields, method, split_k):
    problem = layer(**TINY | fields)
    space = make_space(problem, target, Pins(split_k))
    assert_right(problem, space.candidate(first(space, method=method)), target, "vulkan")


def test_workgroups_fit_the_smallest_device():
    space = make_space(layer(dtype="f32", out_channels=512), make_target("vulkan"))
    sizes = [space.config(knobs)["workgroup_size"] for knobs in space.points[::11]]
    assert max(x * y * z for x, y, z in sizes) == 128
    assert max(max(size) for size in sizes) <= 64


def test_a_device_s_name_chooses_its_profile():
    assert "--iree-vulkan-target=pascal" in make_target("vulkan", "NVIDIA GeForce RTX 4090").flags
    assert make_target("vulkan", "Unheard of").flags == ("--iree-hal-target-device=vulkan",)
    own = make_target("vulkan", "NVIDIA A100", flags=["--iree-vulkan-target=ampere"])
    assert own.flags == ("--iree-hal-target-device=vulkan", "--iree-vulkan-target=ampere")
