import gc
from dataclasses import replace
from math import prod

import pytest
from iree.compiler import ir

from tests.backends.gpu.spaces import NCHW, built, first, layer, space_of
from tuner_service.backends import build, make_space, make_target
from tuner_service.compiler.emit import emit
from tuner_service.errors import InputError
from tuner_service.records import DEFAULT, knobs_id

ONE_D = {"input_layout": "NCW", "filter_layout": "OIW", "output_layout": "NCW", "input_size": [50]}
THREE_D = {"input_layout": "NDHWC", "filter_layout": "ODHWI", "output_layout": "NDHWC"}
BLOCKS = [{"in": [*range(32)], "out": [*range(32)]}, {"in": [5, 40, 41], "out": [*range(20, 70)]}]
FORMS = {
    "stem": NCHW | {"batch": 1, "in_channels": 3, "kernel_size": 7, "stride": 2, "padding": 3},
    "strided dgrad": {"direction": "dgrad", "stride": [2, 1], "dtype": "bf16"},
    "wgrad": {"direction": "wgrad", "input_size": [14, 14]},
    "1-D": ONE_D | {"dtype": "f32"},
    "3-D": THREE_D | {"input_size": [4, 7, 7]},
    "grouped": {"groups": 4, "dtype": "i8"},
    "depthwise": {"groups": 64, "out_channels": 64},
    "fused 1x1": {"kernel_size": 1, "padding": 0, "input_ops": ["relu"], "epilogue": ["bias"]},
    "block-sparse": {"blocks": BLOCKS},
    "axes in two orders": {"filter_layout": "OWHI", "kernel_size": [2, 3]},
}


@pytest.mark.parametrize("arch", ["gfx942", "sm_80"])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.thorough(keep=7)
def test_every_form_has_a_candidate_that_applies(form, arch):
    problem = layer(**{"input_size": [8, 16]} | FORMS[form])
    built(problem, arch, space_of(problem, arch).points[0])


@pytest.mark.parametrize(
    ("arch", "method", "kind"),
    [
        ("gfx90a", "direct", "MFMA_F32_"),
        ("gfx950", "igemm", "MFMA_F32_"),
        ("gfx1100", "vector", "WMMAR3_F32_16x16x16_F16"),
        ("gfx1201", "igemm", "WMMAR4_F32_16x16x16_F16"),
        ("sm_86", "direct", "NV_MMA_SYNC_F32_16x8x16_F16"),
        ("sm_90", "vector", "NV_MMA_SYNC_F32_16x8x16_F16"),
        ("sm_120", "igemm", "NV_MMA_SYNC_F32_16x8x16_F16"),
    ],
)
@pytest.mark.thorough(keep=3)
def test_each_family_of_cards_uses_its_own_matrix_unit(arch, method, kind):
    module = built(layer(), arch, first(space_of(layer(), arch), method=method))
    assert module.candidate.config["mma_kind"].startswith(kind)


@pytest.mark.parametrize("arch", ["gfx942", "sm_80"])
def test_the_config_that_is_read_back_agrees_with_the_knobs(arch):
    space = space_of(layer(input_size=[30, 46], out_channels=192), arch)
    assert len(set(map(knobs_id, space.points))) == len(space.points)
    assert {96, 192} <= {knobs.get("tile_n") for knobs in space.points}
    for knobs in space.points[::97]:
        config = space.config(knobs)
        tiles = list(filter(None, config["workgroup"]))
        assert (prod(tiles[:-1]), tiles[-1]) == (knobs["tile_m"], knobs["tile_n"])
        assert config["workgroup_size"] == [knobs["threads"], 1, 1]
        for name in ("mma_kind", "subgroup_m_count", "subgroup_n_count"):
            assert config[name] == knobs.get(name)


def test_the_top_of_the_list_is_varied():
    top = space_of(layer(), "gfx942").points[:40]
    assert {"igemm", "direct", "vector", "default"} <= {knobs["method"] for knobs in top}
    assert len({(knobs["tile_m"], knobs["tile_n"]) for knobs in top}) >= 6


@pytest.mark.parametrize("arch", ["gfx942", "sm_80"])
def test_the_default_is_a_member(arch):
    space = space_of(layer(), arch)
    member = built(layer(), arch, first(space, method="default"))
    assert space.default_config.items() <= member.candidate.config.items()
    assert member.binary == build(emit(layer()), make_target(arch), DEFAULT).binary


def test_f32_on_an_older_nvidia_card_is_tiled_over_threads():
    space = space_of(layer(dtype="f32"), "sm_75")
    assert {knobs["method"] for knobs in space.points} == {"shared", "threads", "default"}
    assert space.config(space.points[0])["mma_kind"] is None


def test_sm_86_stays_within_its_own_shared_memory():
    def most(arch):
        points = space_of(layer(), arch).points
        return max((k["tile_m"] + k["tile_n"]) * k.get("tile_k", 0) * 2 for k in points)

    assert most("sm_86") <= 99 * 1024 < most("sm_80")


def test_a_space_that_is_dropped_frees_its_compiler_context():
    gc.collect()
    before = ir.Context._get_live_count()
    space = make_space(layer(), make_target("gfx942"))
    space.candidate(space.points[0])
    assert ir.Context._get_live_count() > before
    del space
    gc.collect()
    assert ir.Context._get_live_count() == before


def test_a_problem_with_nothing_to_sum_has_no_candidates():
    problem = layer(in_channels=1, out_channels=1, kernel_size=1, padding=0)
    assert not space_of(problem, "gfx942").points


@pytest.mark.parametrize(
    ("fields", "parts"),
    [({"batch": 1}, 4), ({"batch": 3}, 2), (NCHW | {"kernel_size": 1, "stride": 2}, 2)],
)
@pytest.mark.thorough(keep=1)
def test_a_pinned_split_applies(fields, parts):
    problem, target = layer(direction="wgrad", **fields), make_target("gfx942")
    space = space_of(problem, "gfx942", parts)
    assert {knobs["split_k"] for knobs in space.points} == {parts}
    candidate = space.candidate(space.points[0])
    assert build(emit(problem), target, candidate).vmfb
    # The config is for a part of the reduction, so without the split it must find nothing.
    unsplit = replace(candidate, entries=candidate.entries[1:])
    assert build(emit(problem), target, unsplit).status == "not_applied"


def test_the_search_tries_several_splits():
    top = space_of(layer(direction="wgrad"), "gfx942").points[:60]
    assert len({knobs["split_k"] for knobs in top} | {1}) >= 4


def test_a_split_that_does_not_divide_names_those_that_do():
    with pytest.raises(InputError, match=r"cut into 3 equal parts.*: 1, 2, 4, 8"):
        space_of(layer(direction="wgrad"), "gfx942", 3)
