import datetime
import io
import zipfile

import openpyxl
import pytest

from tests.importers.support import cause, items, only, read
from tests.support import conv
from tuner_service.importers import capacity, read_upload

HEADER = ["Layer", "Cin", "Cout", "Size", "Kernel", "Pad"]
ROW = ["stem, first", 8, 16, 10, "3x3", 1]
SHEET = "xl/worksheets/sheet1.xml"


def workbook(change=None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    if change:
        change(book)
    book.save(file := io.BytesIO())
    return file.getvalue()


def edited(data, old, new):
    """The first sheet as another program would have written it."""
    source = zipfile.ZipFile(io.BytesIO(data))
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in source.namelist():
            part = source.read(name).replace(b" />", b"/>").replace(b"<v></v>", b"<v/>")
            assert name != SHEET or old in part
            archive.writestr(name, part.replace(old, new) if name == SHEET else part)
    return file.getvalue()


@pytest.mark.parametrize(
    "rows",
    [
        [HEADER, ROW],
        [["Layers, by size"], [], [None, *HEADER], [], [None, *ROW], [None, "Total", 8]],
        [HEADER, ["stem, first", "8", 16.0, 10.000000000000002, " 3 x 3 ", "1.0"]],
        [[*HEADER, "Date", "Bias"], [*ROW, datetime.date(2026, 1, 2), False, "a\nnote"]],
        [["Cin;Cout;Size;Kernel;Pad"], ["8;16;10;3;1"]],
        [["conv -n 1 -c 8 -k 16 -H 10 -W 10 -p 1 -q 1", 0.53]],
    ],
    ids=range(6),
)
def test_ways_to_keep_one_row(rows):
    assert only(workbook(Layers=rows)) == conv()


def test_every_visible_sheet_is_read_and_errors_name_sheet_and_row():
    data = workbook(
        lambda book: setattr(book["Old"], "sheet_state", "hidden"),
        Notes=[["name", "count", "dtype"], ["ResNet", 53, "f16"]],
        One=[HEADER, ROW],
        Empty=[],
        Old=[HEADER, ROW],
        Two=[["Title"], HEADER[::-1], ROW[::-1], [1, 3, 10, "#REF!", 8, "bad"]],
        Three=[HEADER[:3], ROW[:3]],
    )
    reading = read_upload(data, "net.xlsx", {})
    assert [(i.conv, i.conv.name, i.count) for i in reading.items] == [(conv(), ROW[0], 2)]
    assert list(map(str, reading.errors + reading.warnings)) == [
        "net.xlsx[Two]:4: column Cout: must be a whole number, not '#REF!'",
        "net.xlsx[Three]:1: the header has no column for input_size, kernel_size",
        "net.xlsx: skipped the hidden sheets: Old",
        "net.xlsx[Notes]: skipped: the sheet has no convolution",
    ]
    assert reading.errors[0].text == "1 | 3 | 10 | #REF! | 8 | bad"


def test_a_formula_gives_its_saved_value_and_never_a_default():
    data = workbook(Layers=[HEADER, [*ROW[:-1], "=3-2"]])
    assert "column Pad: its formula has no saved value" in cause(data)
    assert only(edited(data, b"<v/>", b"<v>1</v>")) == conv()
    assert only(edited(data, b'<c r="F2">', b'<c r="F2" t="str">')) == conv(padding=0)


def test_thousands_are_read_in_text_and_never_in_numbers():
    def data(channels):
        return workbook(Layers=[HEADER, ["a", channels, *ROW[2:]]])

    assert {only(data(text)).in_channels for text in ("2,048", "2.048", "2 048")} == {2048}
    assert "can be 1 or 1000" in cause(data("1.000"))
    assert "must be a whole number" in cause(data(2.048))


def test_a_merged_cell_holds_for_all_its_rows():
    rows = [HEADER, ROW, ROW[:-1]]
    data = workbook(lambda book: book["Layers"].merge_cells("F2:F3"), Layers=rows)
    assert [(item.conv, item.count) for item in items(data)] == [(conv(), 2)]


def test_a_wrong_extent_loses_no_row():
    assert only(edited(workbook(Layers=[HEADER, ROW]), b'"A1:F2"', b'"A1"')) == conv()


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (b"</sheetData>", b" " * 2**23 + b"</sheetData>", "100 times its size"),
        (b'<row r="2"', b'<row r="999999999999"', "limit of 1,000 cells"),
        (b'"F2"', b'"XFD2"', "limit of 1,000 cells"),
        (
            b"</sheetData>",
            b'</sheetData><mergeCells><mergeCell ref="A1:XFD1048576"/></mergeCells>',
            "limit of 1,000 cells",
        ),
        (b"</sheetData>", b"", "no whole .xlsx workbook"),
    ],
    ids=range(5),
)
def test_bombs_and_damage(monkeypatch, old, new, expected):
    monkeypatch.setattr(capacity, "MAX_CELLS", 1000)
    assert expected in cause(edited(workbook(Layers=[HEADER, ROW]), old, new))


def test_a_workbook_without_convolutions():
    assert "no convolution found" in read(workbook(Notes=[["hello"]])).errors[0].cause
