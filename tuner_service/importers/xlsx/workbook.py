"""A workbook's sheets, as the text that their cells show."""

import io
import re
import warnings
import zipfile
from typing import Any

import openpyxl
from openpyxl.utils import range_boundaries

from tuner_service.text import UnreadableError

from .. import capacity
from ..table.cells import UNCOMPUTED

Rows = dict[int, list[str]]
"""The rows that hold something, by number, all of one length."""

_OTHER = "this is an archive, or no whole .xlsx workbook: unpack it, or save the sheet as CSV"
_MERGED = re.compile(rb"""mergeCell ref=["']([A-Z]+\d+:[A-Z]+\d+)""")


class _Budget:
    """A few bytes can name a cell a million rows down, or merge all of them."""

    def __init__(self) -> None:
        self._left = capacity.MAX_CELLS

    def spend(self, cells: int) -> None:
        self._left -= cells
        if self._left < 0:
            raise UnreadableError(f"the workbook is over the limit of {capacity.MAX_CELLS:,} cells")


def sheets(data: bytes) -> tuple[dict[str, Rows], list[str]]:
    """The visible ones, and the names of the others."""
    try:
        _check_size(data)
        with warnings.catch_warnings(action="ignore"):  # Of styles and extensions that it drops.
            return _sheets(data)
    except UnreadableError:
        raise
    except Exception:  # A damaged part raises errors of many unrelated classes.
        raise UnreadableError(_OTHER) from None


def _check_size(data: bytes) -> None:
    size = sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(data)).infolist())
    if size > min(capacity.MAX_WORKBOOK, 2**20 + capacity.MAX_WORKBOOK_RATIO * len(data)):
        raise UnreadableError(
            f"the archive unpacks to over the limit of {capacity.MAX_WORKBOOK // 2**20} MiB, "
            f"or of {capacity.MAX_WORKBOOK_RATIO} times its size: save the sheet as CSV"
        )


def _sheets(data: bytes) -> tuple[dict[str, Rows], list[str]]:
    # openpyxl gives either the saved values or the formulas.
    saved, written = (
        openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=only, keep_links=False)
        for only in (True, False)
    )
    budget = _Budget()
    hidden = [sheet.title for sheet in saved if sheet.sheet_state != "visible"]
    visible = (sheet for sheet in saved if sheet.sheet_state == "visible")
    return {sheet.title: _rows(sheet, written[sheet.title], budget) for sheet in visible}, hidden


def _rows(sheet: Any, formulas: Any, budget: _Budget) -> Rows:
    sheet.reset_dimensions()  # Programs often declare a wrong extent.
    formulas.reset_dimensions()
    cells = {}
    for row, (values, sources) in enumerate(zip(sheet.rows, formulas.values, strict=True), 1):
        budget.spend(len(values) + 1)
        for column, (cell, source) in enumerate(zip(values, sources, strict=True), 1):
            # A formula whose result is empty text is saved with the type `str`.
            uncomputed = cell.value is None and source is not None and cell.data_type != "str"
            if text := UNCOMPUTED if uncomputed else _text(cell.value):
                cells[row, column] = text
    with sheet._get_source() as part:  # A sheet that is only read does not list its merged cells.
        merged = [range_boundaries(area.decode()) for area in _MERGED.findall(part.read())]
    for left, top, right, bottom in merged:
        if text := cells.get((top, left), ""):
            budget.spend((bottom - top + 1) * (right - left + 1))
            rows, columns = range(top, bottom + 1), range(left, right + 1)
            cells |= {(row, column): text for row in rows for column in columns}
    used_rows, used_columns = (sorted({place[axis] for place in cells}) for axis in (0, 1))
    budget.spend(len(used_rows) * len(used_columns) - len(cells))
    return {row: [cells.get((row, column), "") for column in used_columns] for row in used_rows}


def _text(value: object) -> str:
    if isinstance(value, float):
        # As Excel shows it, without the noise of a computed value; and never like thousands.
        return re.sub(r"\.\d{3}$", r"\g<0>0", f"{value:.15g}")
    return "" if value is None else " ".join(str(value).split())
