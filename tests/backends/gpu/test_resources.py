import shutil

import pytest

from tests.backends.gpu.spaces import built, first, layer, space_of


def staged_bytes(knobs):
    return (knobs["tile_m"] + knobs["tile_n"]) * knobs["tile_k"] * 2


@pytest.mark.parametrize("arch", ["gfx942", "sm_80"])
def test_shared_memory_is_that_of_the_staged_tiles(arch):
    knobs = first(space_of(layer(), arch), method="igemm", promote="both", pad_shared=0)
    assert built(layer(), arch, knobs).resources["shared_memory"] == staged_bytes(knobs)


@pytest.mark.parametrize("arch", ["gfx1100", "sm_80"])
@pytest.mark.thorough(keep=1)
def test_a_tile_that_outgrows_the_registers_spills(arch):
    if arch == "sm_80" and not shutil.which("ptxas"):
        pytest.skip("ptxas is optional")
    space = space_of(layer(), arch)
    large = first(space, method="igemm", tile_m=128, tile_n=128, tile_k=16, threads=64)
    small, large = (built(layer(), arch, knobs).resources for knobs in (space.points[0], large))
    assert small["spills"] < 8 < large["spills"]
    assert 16 < small["registers"] < large["registers"] <= 256


def test_without_ptxas_shared_memory_is_still_known(monkeypatch):
    monkeypatch.setenv("PATH", "")
    knobs = space_of(layer(), "sm_80").points[0]
    resources = built(layer(), "sm_80", knobs).resources
    assert "registers" not in resources
    assert resources["shared_memory"] >= staged_bytes(knobs)
