import io

import pytest

from tuner_service import text

WESTERN = "Größe 3\xd73 \u2013 ÄÖÜ\n\x1b[32mok\x1b[0m \x08\x08\x08\x08"
ANY = f"{WESTERN}\n卷积 слой 🙂\n{'━' * 70}"
SAVED = [
    *((ANY, ANY.encode(encoding)) for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-32")),
    (ANY, f"\ufeff{ANY}".encode("utf-16-be")),
    (WESTERN, WESTERN.encode("cp1252")),
    *(("Straße\nb", "Straße\nb".encode(e)) for e in ("utf-16-le", "utf-16-be", "utf-32-le")),
]


def lines(data):
    return [line for _, line in text.lines(io.BytesIO(data))]


@pytest.mark.parametrize(("expected", "data"), SAVED, ids=range(len(SAVED)))
def test_whole_and_by_lines(expected, data):
    assert text.decode(data) == expected
    assert lines(data) == expected.split("\n")


def test_an_empty_file_is_empty_text_without_a_word(caplog):
    assert (text.decode(b""), lines(b""), caplog.text) == ("", [], "")


def test_a_character_cut_in_two_loses_no_other_line():
    assert lines(b"a\n\xe2\x96\x8d\xe2\x96\nb\n")[::2] == ["a", "b"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_the_sample_may_end_anywhere(monkeypatch, encoding):
    monkeypatch.setattr(text, "SAMPLE", 64)
    for start in range(70):
        line = "a" * start + "é🙂 words" * 30
        assert lines(line.encode(encoding)) == [line]


def test_an_accent_far_into_a_file():
    assert lines(b"line\n" * 50_000 + "Straße".encode("cp1252"))[-1] == "Straße"


def test_a_run_of_nul_is_nothing():
    assert lines(b"a\n" + bytes(2 * text.MAX_BLANK)) == ["a", ""]


def test_blank_lines_count_against_the_others(monkeypatch):
    monkeypatch.setattr(text, "MAX_BLANK", 100)
    assert len(lines(b"a line\n\n \n" * 1000)) == 3000
    for blank in b"\n", b" \t\r\n", b"\0\n", b"a\n" + b" " * 9 + b"\n":
        with pytest.raises(text.UnreadableError, match="limit of 100 characters"):
            lines(blank * 1000)
