import json

import pytest

from tests.support import SMALL, conv, tuner
from tuner_service.cli.sources import parse_dims, read_one, read_sources
from tuner_service.errors import InputError

LINE = "MIOpenDriver conv -n 1 -c 8 -k 16 -H 10 -W 10 -p 1 -q 1 -F 1"
SPLIT = "ckProfiler grouped_conv_bwd_weight 1 2 0 1 0 1 1 1 2 4 4 3 9 1 1 0 0 4"


def test_sources_merge_and_the_json_reads_back(tmp_path):
    (tmp_path / "a.log").write_text(f"{LINE}\n{LINE}\n{SPLIT}\n")
    printed = tuner("problems", tmp_path / "a.log", "-", LINE, "--json", input=json.dumps(SMALL))
    first, second = json.loads(printed.stdout)
    assert first == {"key": conv().key, "count": 4, "problem": conv().to_json()}
    assert second["split_k"] == 4
    assert tuner("problems", "-", "--json", input=printed.stdout).stdout == printed.stdout


def test_bad_lines_stop_the_command_unless_skipped(tmp_path):
    path = tmp_path / "a.log"
    path.write_text(f"{LINE} -g 3\n{LINE}\n{LINE} -n x\n")
    refused = tuner("problems", path, "--json", check=False)
    assert (refused.returncode, refused.stdout) == (2, "")
    skipped = tuner("problems", path, "--skip-invalid")
    assert conv().key in skipped.stdout
    for done in refused, skipped:
        assert f"{path}:1: groups" in done.stderr
        assert f"{path}:3: -n" in done.stderr


def test_a_name_is_printed_in_any_locale(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert "Straße" in tuner("problems", json.dumps(SMALL | {"name": "Straße"})).stdout


def test_printing_commands():
    done = tuner("problems", "--miopen", LINE, SPLIT)
    assert read_one(done.stdout).conv == conv()
    assert "no MIOpenDriver command expresses wgrad" in done.stderr


def test_a_mistyped_file_name_says_so_even_when_skipping(tmp_path):
    (tmp_path / "resnet.log").write_text(LINE)
    with pytest.raises(InputError, match=r"resnte.log: no such file; did you mean .*resnet.log"):
        read_sources([LINE, str(tmp_path / "resnte.log")], None, True)


def test_nothing_left_is_an_error():
    with pytest.raises(InputError, match="no problem could be read"):
        read_sources([f"{LINE} -n 0"], None, True)


def test_read_one_refuses_several():
    with pytest.raises(InputError, match=r"has 3 .*without -F"):
        read_one(LINE.removesuffix("-F 1"))


def test_dims():
    assert parse_dims(["batch=8", "x:2 = 7"]) == {"batch": 8, "x:2": 7}
    for settings in ["batch"], ["batch=0"], ["=3"], ["batch=x"], ["n=1", "n=2"]:
        with pytest.raises(InputError, match="--dim"):
            parse_dims(settings)
