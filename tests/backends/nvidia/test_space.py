import pytest

from tests.backends.gpu.spaces import layer, space_of
from tests.backends.nvidia.problems import family_of, small
from tuner_service.backends.nvidia.space import FAMILIES
from tuner_service.records import knobs_id


def test_the_best_generated_points_lead_and_iree_s_follow():
    space, ours = space_of(layer(), "sm_90"), family_of(layer()).points
    assert space.points[:12] == ours[:12]
    assert space.points[12]["pipeline"] == "TileAndFuse"
    every = list(space.points)
    assert len(set(map(knobs_id, every))) == len(space.points)
    assert [p for p in every if p["pipeline"] in FAMILIES] == list(ours)
    assert space.points[-1] == every[-1]
    assert space.config(ours[0]) == space.candidate(ours[0]).config


def test_the_first_points_are_varied():
    first = family_of(layer(batch=32), "sm_80").points[:12]
    assert len({(p["tile_m"], p["tile_n"]) for p in first}) >= 3
    assert len({p["tile_k"] for p in first}) > 1


def test_a_long_sum_into_a_small_result_is_split_to_fill_the_card():
    assert family_of(layer(direction="wgrad", batch=32)).points[0]["split_k"] >= 8
    assert family_of(layer(batch=32)).points[0]["split_k"] == 1


def test_a_pinned_split_is_the_only_one():
    points = family_of(layer(direction="wgrad"), split_k=5).points
    assert {p["split_k"] for p in points} == {5}


@pytest.mark.parametrize(("arch", "most"), [("sm_80", 163), ("sm_86", 99), ("sm_90", 227)])
def test_shared_memory_is_used_up_to_the_architecture_s_limit(arch, most):
    problem = layer(in_channels=256, out_channels=256)
    family = family_of(problem, arch)
    points = (p for p in family.points if p["pipeline"] == "AsyncMma")
    largest = max(points, key=lambda p: p["stages"] * (p["tile_m"] + p["tile_n"]) * p["tile_k"])
    used = max(each.kernel.shared_bytes for each in family.kernels.dispatches(largest))
    assert 0.8 * most < used / 1024 <= most


@pytest.mark.parametrize(
    ("arch", "fields"),
    [
        ("sm_75", {}),
        ("sm_90", {"filter_dtype": "f32"}),
        ("sm_90", {"input_size": [9000, 9000]}),
    ],
)
def test_where_it_does_not_apply(arch, fields):
    assert not family_of(small(**fields), arch).points
