import csv
import json

import pytest

from tests.importers.support import cause, has, items
from tests.support import SHARED
from tuner_service.importers import miopen_command, read_file

pytestmark = pytest.mark.skipif(not SHARED.is_dir(), reason="the shared data is absent")


@pytest.mark.parametrize("name", ["commands.jsonl", "hlo.jsonl"])
def test_every_line_gives_its_expected_result(name):
    cases = [json.loads(line) for line in (SHARED / name).read_text().splitlines()]
    assert cases
    for case in cases:
        if "error" in case:
            assert case["error"] in cause(case["text"])
            continue
        for item, expected in zip(items(case["text"]), case["problems"], strict=True):
            has(item.conv, **expected)
            if command := miopen_command(item.conv):
                assert [again.conv.key for again in items(command)] == [item.conv.key]


def test_deepbench_has_width_before_height():
    reading = read_file(SHARED / "deepbench.csv")
    with (SHARED / "deepbench.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert reading.errors == []
    assert sum(item.count for item in reading.items) == len(rows) == 217
    has(reading.items[0].conv, input_size=[161, 700], kernel_size=[5, 20], batch=4, stride=[2, 2])


@pytest.mark.parametrize(
    ("name", "count"), [("cpu_suite.jsonl", 14), ("mi300x_winners.jsonl", 166)]
)
def test_json_lines(name, count):
    reading = read_file(SHARED / name)
    assert reading.errors == []
    assert sum(item.count for item in reading.items) == count
