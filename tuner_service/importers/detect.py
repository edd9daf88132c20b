"""Recognises a source's format from its content, and reads it."""

import re
from collections.abc import Mapping
from itertools import dropwhile
from typing import IO

from . import commands, decoding, hlo, json_text, logs, table
from .collector import Collector, UnreadableError
from .decoding import Lines, Source, is_blank_or_comment
from .reading import BadLine, Reading

_MLIR = "this is MLIR, not a list of problems: tune it with `tuner tune MODEL.mlir`"
_PACKED = "the source is compressed: unpack it first"
_SHEET = "this is a spreadsheet workbook or an archive: save the sheet as CSV, or unpack it"
_REFUSED = {
    b"ML\xefR": _MLIR,
    b"\x1f\x8b": _PACKED,
    b"\x28\xb5\x2f\xfd": _PACKED,
    b"\xfd7zXZ": _PACKED,
    b"PK\x03\x04": _SHEET,
    b"\xd0\xcf\x11\xe0": _SHEET,
    b"version https://git-lfs": "this is a Git LFS pointer: fetch the file that it stands for",
}
_NOTHING = (
    "no convolution found: expected MIOpenDriver or ckProfiler commands, XLA HLO, "
    "an ONNX model, JSON, or CSV with a header"
)
_MLIR_LINE = re.compile(r'\s*(?:"?(?:func|util)\.func\b|"builtin\.module"|module\b[^=]*\{\s*$)')
_JSON_START = re.compile(r"""\s*(?:\{\s*(?:["'\u201c}/]|\w+\s*:|$)|\[\s*(?:[{\["\]/]|$)|/\*)""")
_JSON_FIELD = re.compile(r"""["'](?:in_channels|problems?)["']""")


def read_stream(
    stream: IO[bytes], origin: str, dims: Mapping[str, int] | None, size: int = 0
) -> Reading:
    """`size`, where it is known, lets a source over the limit be refused unread."""
    collector = Collector(origin)
    try:
        decoding.check_size(size)
        _read(Source(stream), dims or {}, collector)
    except UnreadableError as error:
        return collector.abandon(error)
    reading = collector.finish()
    if not reading.items and not reading.errors:
        reading.errors.append(BadLine(origin, None, _NOTHING))
    return reading


def _read(source: Source, dims: Mapping[str, int], collector: Collector) -> None:
    for magic, cause in _REFUSED.items():
        if source.head.startswith(magic):
            raise UnreadableError(cause)
    if encoding := decoding.encoding_of(source.head):
        head = decoding.head_lines(source, encoding)
        _read_text(head, decoding.lines(source, encoding), collector)
    else:
        from . import onnx_model  # Importing onnx takes longer than reading most sources.

        onnx_model.read(source.readall(), dims, collector)


def _read_text(head: list[str], lines: Lines, collector: Collector) -> None:
    filled = [(n, line) for n, line in enumerate(head, 1) if not is_blank_or_comment(line)]
    texts = [line for _, line in filled]
    if any(map(_MLIR_LINE.match, texts)):
        raise UnreadableError(_MLIR)
    if (first := _json_start(texts)) is not None:
        lines = dropwhile(lambda entry: entry[0] < filled[first][0], lines)
        read = json_text.read_lines if _is_json_lines(texts[first:]) else json_text.read_document
        read(lines, collector)
    elif header := table.find_header(head):
        table.read(lines, header, collector)
    else:
        logs.read(lines, collector)


def _json_start(texts: list[str]) -> int | None:
    """The index of the line where JSON starts: the first, or the second after a title."""
    first = next((i for i, line in enumerate(texts[:2]) if _JSON_START.match(line)), None)
    if first is None:
        return None
    has_fields = any(map(_JSON_FIELD.search, texts))
    if first:
        # A first line that is no title is read too, so that it is reported.
        title = not re.search(r'[{}"]', texts[0]) and not commands.starts_in(texts[0])
        return int(title) if has_fields else None
    # Programs print their settings as JSON at the top of a log.
    is_log = not texts[0].lstrip().startswith("[") and any(
        (commands.starts_in(line) or hlo.has_call(line)) and not _JSON_FIELD.search(line)
        for line in texts
    )
    return None if is_log and not json_text.looks_like_problem(texts[0]) else 0


def _is_json_lines(texts: list[str]) -> bool:
    first = texts[0].strip()
    if json_text.is_object(first):
        return True
    if first == "{" or first.startswith(("[", "/*")):
        return False
    # The first line may be the broken one, so the next few count too.
    if any(line.rstrip().endswith("[") for line in texts[:5]):
        return False
    return any(line[0] == "{" and json_text.is_object(line) for line in texts[1:5])
