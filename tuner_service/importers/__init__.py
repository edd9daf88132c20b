"""Problems from the files that people already have. The format is recognised from the content."""

import json
from collections.abc import Mapping
from pathlib import Path

from tuner_service.problem import Conv
from tuner_service.problem.parse import parse_problem

from .reading import BadLine, Item, Reading

__all__ = ["BadLine", "Item", "Reading", "miopen_command", "read_bytes", "read_file", "read_text"]


def read_text(text: str, origin: str = "<text>", dims: Mapping[str, int] | None = None) -> Reading:
    reading = Reading()
    values: list[tuple[int, object]] = []
    try:
        whole = json.loads(text)
        values = [(1, value) for value in (whole if isinstance(whole, list) else [whole])]
    except ValueError:
        for number, line in enumerate(text.splitlines(), 1):
            try:
                values += [(number, json.loads(line))] if line.strip() else []
            except ValueError as error:
                reading.errors.append(BadLine(origin, number, str(error)))
    items: dict[str, Item] = {}
    for number, value in values:
        try:
            conv = parse_problem(value)
            items.setdefault(conv.key, Item(conv, 0)).count += 1
        except ValueError as error:
            reading.errors.append(BadLine(origin, number, str(error)))
    reading.items = list(items.values())
    return reading


def read_bytes(data: bytes, origin: str, dims: Mapping[str, int] | None = None) -> Reading:
    return read_text(data.decode("utf-8-sig", "replace"), origin, dims)


def read_file(path: str | Path, dims: Mapping[str, int] | None = None) -> Reading:
    return read_bytes(Path(path).read_bytes(), str(path), dims)


def miopen_command(conv: Conv) -> str | None:
    return None
