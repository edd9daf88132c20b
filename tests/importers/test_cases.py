"""Files written after public bug reports. Their problems are model-labelled."""

import json
from pathlib import Path

import pytest

from tuner_service.importers import read_file

FOLDER = Path(__file__).with_name("cases")
CASES = [json.loads(line) for line in (FOLDER / "cases.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["file"])
def test_each_file_gives_its_problems(case):
    reading = read_file(FOLDER / case["file"])
    assert reading.errors == []
    for item, expected in zip(reading.items, case["problems"], strict=True):
        found = item.conv.to_json() | {"count": item.count}
        for name, value in ({"count": 1} | expected).items():
            for field in ("pad_left", "pad_right") if name == "padding" else (name,):
                assert found[field] in (value, [value] * item.conv.rank), field
