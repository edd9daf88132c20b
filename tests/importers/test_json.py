import json

import pytest

from tests.importers.support import cause, items, only, read
from tests.support import SMALL, conv

ONE = json.dumps(SMALL)
PRETTY = json.dumps(SMALL, indent=2)
BAD = json.dumps(SMALL | {"groups": 3})


@pytest.mark.parametrize(
    "text",
    [
        f"{ONE}\n{ONE}",
        f"[{ONE}, {ONE}]",
        f"[\n{ONE},\n{PRETTY},\n]",
        f"{PRETTY}\n{PRETTY}",
        f"My layers\n\n# a note\n{ONE} // first\n\n{ONE},\n",
        f"/* two\nlines */\n[{PRETTY}, # one\n{ONE}]",
        f"```json\n[{PRETTY},\n{ONE}]\n```",
        f'{{"problems": [{ONE}, {ONE}], "target": "x"}}',
        f'{{"target": "x",\n "problems": [\n{ONE},\n{ONE}\n]}}',
        f'[{{"key": "k", "count": 2, "problem": {ONE}}}]',
        json.dumps(SMALL | {"count": 2}),
        json.dumps(SMALL | {"count": "2"}),
        f"{ONE}, {ONE}",
        f"{PRETTY},\n{PRETTY},\n// the end",
        f'["conv -n 1 -c 8 -k 16 -H 10 -W 10 -p 1 -q 1", {ONE}]',
        f"conv -n 1 -c 8 -k 16 -H 10 -W 10 -p 1 -q 1\n{ONE}",
        f"{ONE}\nconv -n 1 -c 8 -k 16 -H 10 -W 10 -p 1 -q 1",
    ],
)
def test_ways_to_write_a_problem_twice(text):
    assert [(item.conv, item.count) for item in items(text)] == [(conv(), 2)]


def test_comment_marks_in_strings_are_text():
    name = 'a // b # c /* d */ ",] e'
    assert only(json.dumps(SMALL | {"name": name})).name == name


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        (f"{ONE}\n{BAD}\n{ONE[:-9]}\nwords\n{BAD}\n3", [2, 3, 4, 5, 6]),
        (f"{ONE[:-1]}\n{ONE}", [1]),
        (f"{ONE[1:]}\n{ONE}", [1]),
        (f"// note\n[\n{BAD},\n{PRETTY},\n{BAD}]", [3, 11]),
        (f'{{"problems": [\n{ONE},\n{BAD}]}}', [3]),
        (f'{{"target": "x",\n"items": [\n{ONE},\n"conv -n x",\n{BAD}]}}', [4, 5]),
    ],
)
def test_a_bad_entry_has_its_line_and_loses_no_other(text, lines):
    reading = read(text)
    assert [error.line for error in reading.errors] == lines
    assert [item.conv for item in reading.items] == [conv()]


def test_many_values_in_one_line():
    assert [item.count for item in items(ONE * 300)] == [300]
    assert f"at column {len(ONE) * 100 + 2}" in cause(ONE * 100 + "{,}")


def test_broken_document():
    (error,) = read(PRETTY.replace("16,", "16")).errors
    expected = "missing a comma or '}' after an object member at column 3"
    assert str(error) == "<text>:4: not valid JSON: " + expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (ONE.replace('"', "'"), "double quotes"),
        (ONE.replace("{", '{"padding": 0, '), "padding: is given twice"),
        (json.dumps(SMALL | {"count": -1}), "count: must be"),
        (json.dumps(SMALL | {"split_k": 2}), "split_k: only a wgrad"),
        ("[" * 50_000, "nesting too deep"),
        (ONE.replace("16", "1" * 5000), "a number is too long"),
        ("[]", "no convolution found"),
    ],
    ids=range(7),
)
def test_bad_json(text, expected):
    assert expected in cause(text)
