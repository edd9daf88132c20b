"""Each knob beside the tiles gives another binary that is right, or is not listed."""

from functools import cache

import pytest

from tests.backends.gpu.running import mismatches
from tests.backends.gpu.spaces import built, first, layer, space_of
from tuner_service.backends import build, make_space, make_target
from tuner_service.compiler.emit import emit

PRODUCT = {"kernel_size": 1, "padding": 0, "batch": 1, "in_channels": 128}
USUAL = {"promote": "both", "pad_shared": 1, "prefetch_stages": 2, "waves_per_eu": 0}


@cache
def on_part(problem, arch):
    """Of a card so small that a problem for the emulator fills it."""
    target = make_target(arch, "A partition (16 units)")
    return target, make_space(problem, target)


@pytest.mark.parametrize(
    ("arch", "fields", "wanted", "usual"),
    [
        ("gfx950", {"input_size": [8, 8]}, {"promote": "direct"}, {"promote": "both"}),
        (
            "gfx942",
            {"input_size": [2, 64], "in_channels": 16, "out_channels": 2048},
            {"method": "matmul", "order": "columns"},
            {"order": "rows"},
        ),
        (
            "gfx1201",
            {"input_size": [16, 32], "in_channels": 16, "out_channels": 256},
            {"method": "vector", "order": "columns"},
            {"order": "rows"},
        ),
    ],
)
@pytest.mark.thorough(keep=1)
def test_a_lever_changes_the_kernel_and_not_its_result(arch, fields, wanted, usual):
    problem = layer(**PRODUCT | fields)
    target, space = on_part(problem, arch)
    knobs = first(space, **wanted)
    ours, plain = (build(emit(problem), target, space.candidate(k)) for k in (knobs, knobs | usual))
    assert ours.binary != plain.binary
    assert mismatches(arch, problem, ours.vmfb) == [None]


def test_only_gfx950_loads_straight_into_shared_memory():
    points = space_of(layer(**PRODUCT, input_size=[8, 8]), "gfx942").points
    assert {knobs.get("promote") for knobs in points} == {"both", "lhs", "rhs", "none", None}


@pytest.mark.parametrize(
    "change", [{"promote": "lhs"}, {"prefetch_stages": 3}, {"pad_shared": 0}, {"waves_per_eu": 4}]
)
@pytest.mark.thorough(keep=2)
def test_a_knob_beside_the_tiles_changes_the_kernel(change):
    problem = layer(batch=16, in_channels=256, out_channels=512)
    wanted = ({"method": "igemm"} | USUAL | change).items()
    listed = [knobs for knobs in space_of(problem, "gfx950").points if wanted <= knobs.items()]
    # Whether an occupancy binds turns on the registers, which are only estimated.
    knobs = (
        max(listed, key=lambda k: k["tile_m"] * k["tile_n"])
        if "waves_per_eu" in change
        else listed[0]
    )
    assert built(problem, "gfx950", knobs).binary != built(problem, "gfx950", knobs | USUAL).binary


@pytest.mark.parametrize(
    ("tiling", "change"),
    [
        ({"tile_k": 96}, {"prefetch_stages": 0}),
        ({"tile_k": 288}, {"prefetch_stages": 3}),
        ({"tile_k": 64}, {"waves_per_eu": 2}),
    ],
)
def test_a_setting_that_changes_nothing_is_left_out(tiling, change):
    space = space_of(layer(), "gfx942")
    knobs = first(space, method="igemm", tile_m=32, tile_n=32, threads=256, **USUAL | tiling)
    assert knobs | change not in space.points
    assert built(layer(), "gfx942", knobs | change).binary == built(layer(), "gfx942", knobs).binary


@pytest.mark.parametrize(
    "fields", [{"epilogue": ["bias", "relu"]}, {"direction": "dgrad", "stride": 2}]
)
@pytest.mark.thorough(keep=1)
def test_a_small_result_of_a_long_sum_is_split(fields):
    problem = layer(batch=1, in_channels=64, out_channels=64, input_size=[4, 8], **fields)
    knobs = next(k for k in space_of(problem, "gfx942").points if k["split_k"] > 1)
    module = built(problem, "gfx942", knobs)
    assert module.vmfb.count(b"_reduce_")
    assert mismatches("gfx942", problem, module.vmfb) == [None]


def test_a_result_that_fills_the_card_is_not_split():
    assert "split_k" not in space_of(layer(batch=64), "gfx942").points[0]


def test_the_order_suits_the_card_s_own_units():
    whole, part = (make_target("gfx942", f"MI300X ({units} units)") for units in (304, 38))
    tiles = [make_space(layer(), target).points[0] for target in (whole, part)]
    assert tiles[0]["tile_m"] * tiles[0]["tile_n"] < tiles[1]["tile_m"] * tiles[1]["tile_n"]
