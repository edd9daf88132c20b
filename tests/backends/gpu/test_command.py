import json

import pytest

from tests.backends.gpu.spaces import LAYER, layer
from tests.support import tuner
from tuner_service.compiler.emit import emit
from tuner_service.compiler.invoke import run_compiler

PROBLEM = json.dumps(LAYER)
CONTRACT = {"pipeline", "workgroup", "reduction", "subgroup", "mma_kind", "workgroup_size"}
CONTRACT |= {"subgroup_m_count", "subgroup_n_count"}


def listed(*arguments, **options):
    return json.loads(tuner("candidates", *arguments, "--json", **options).stdout)


@pytest.mark.parametrize("target", ["gfx942", "vulkan", "cpu"])
@pytest.mark.thorough(keep=1)
def test_every_back_end_gives_the_same_fields(target):
    rows = listed(PROBLEM, "--target", target, "--limit", 30)
    assert len(rows) == 30
    assert all(row.keys() >= CONTRACT for row in rows)


def test_the_flags_make_stock_iree_use_the_config(tmp_path):
    rows = listed(PROBLEM, "--target=sm_80", "--limit=17", "--specs=new/specs", cwd=tmp_path)
    rows = [row for row in rows if row["pipeline"] not in ("AsyncMma", "WarpgroupMma")]
    assert rows[0]["compile_flags"] != rows[1]["compile_flags"]
    flags = [*rows[0]["compile_flags"], "--compile-to=executable-configurations"]
    configured = run_compiler(flags, source=emit(layer()))
    assert "tuned_" in configured
    assert f"workgroup = {rows[0]['workgroup']}" in configured


def test_the_table_counts_the_whole_space():
    small = json.dumps(LAYER | {"input_size": [4, 4], "out_channels": 16, "in_channels": 16})
    shown = tuner("candidates", small, "--target=gfx1100")
    assert len(shown.stdout.splitlines()) == 21
    assert "WMMAR3_F32_16x16x16_F16" in shown.stdout
    assert f"20 of {len(listed(small, '--target=gfx1100', '--all')):,} " in shown.stderr


def test_an_empty_list_says_why():
    scaling = LAYER | {"in_channels": 1, "out_channels": 1, "kernel_size": 1, "padding": 0}
    shown = tuner("candidates", json.dumps(scaling), "--target=gfx942")
    assert not shown.stdout
    assert "nothing to sum" in shown.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--target=gfx9000"], "gfx942"),
        (["--target=gfx942", "--all", "--limit=3"], "not both"),
        (["--target=gfx942", "--split-k=2"], "only a wgrad"),
        (["--target=gfx942", f"--specs={__file__}"], "not a folder"),
    ],
)
def test_bad_input_names_its_cause(arguments, cause):
    done = tuner("candidates", PROBLEM, *arguments, check=False)
    assert done.returncode == 2
    assert cause in done.stderr
