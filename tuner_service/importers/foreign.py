"""Files that are recognised only to say what they are."""

import re

from .source import Source

_MLIR = "this is MLIR, not a list of problems: tune it with `tuner tune MODEL.mlir`"
_PACKED = "the source is compressed: unpack it first"
_SHEET = "this is a spreadsheet workbook or an archive: save the sheet as CSV, or unpack it"
_BY_START = {
    b"ML\xefR": _MLIR,
    b"\x1f\x8b": _PACKED,
    b"\x28\xb5\x2f\xfd": _PACKED,
    b"\xfd7zXZ": _PACKED,
    b"PK\x03\x04": _SHEET,
    b"\xd0\xcf\x11\xe0": _SHEET,
    b"version https://git-lfs": "this is a Git LFS pointer: fetch the file that it stands for",
}
_MLIR_LINE = re.compile(r'\s*(?:"?(?:func|util)\.func\b|"builtin\.module"|module\b[^=]*\{\s*$)')


def refusal(source: Source) -> str | None:
    for start, cause in _BY_START.items():
        if source.head.startswith(start):
            return cause
    return _MLIR if any(map(_MLIR_LINE.match, source.head_lines)) else None
