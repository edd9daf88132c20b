"""The problems in JSON text, each with its line."""

import json
import re
from collections.abc import Iterator
from typing import Any

from tuner_service.errors import InputError
from tuner_service.problem.parse import parse_problem

from .. import capacity, commands
from ..collector import Collector, UnreadableError, Warn
from ..reading import Item, counted
from ..source import Lines, is_blank_or_comment

_LISTS = ("problems", "items")
_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_COMMENT = re.compile(rf"({_STRING})|(?://|#)[^\n]*|/\*(?s:.*?)(?:\*/|\Z)")
_LAST_COMMA = re.compile(rf"({_STRING})|,(?=\s*[\]}}])")
_GAP = re.compile(r"[\s,]*")
_LIST_START = re.compile(rf'\{{\s*"(?:{"|".join(_LISTS)})"\s*:\s*\[')


class _Object(dict[str, Any]):
    """Remembers a repeated field, which would otherwise lose its first value in silence."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.repeated = next((name for name, value in pairs if self[name] is not value), None)


_DECODER = json.JSONDecoder(object_pairs_hook=_Object)


def looks_like_problem(line: str) -> bool:
    return line.startswith("{") and '"in_channels"' in line and 'put_size"' in line


def is_object(line: str) -> bool:
    try:
        return isinstance(json.loads(_plain(line).rstrip(", \t\r")), dict)
    except (ValueError, RecursionError):
        return False


def read_lines(lines: Lines, collector: Collector) -> None:
    for number, line in lines:
        if not is_blank_or_comment(line):
            read_line(number, line, collector)


def read_line(number: int, line: str, collector: Collector) -> None:
    if not line.lstrip().startswith(("{", "[", '"')) and (found := commands.find(line)):
        for command in found:
            collector.read_repeated(number, commands.parse, command)
    elif len(line) < 1000 and line.count("{") == 1:
        collector.read_repeated(number, _parse_text, line)
    else:
        try:
            _read_text(_plain(line), number, collector)
        except _InvalidError as error:
            collector.fail(number, str(error))


def read_document(lines: Lines, collector: Collector) -> None:
    parts, size, first = [], 0, 0
    for number, line in lines:
        first = first or number
        parts.append(line)
        if (size := size + len(line) + 1) > capacity.MAX_LINE:
            cause = f"the JSON document is over {capacity.MAX_LINE:,} characters: use JSON Lines"
            raise UnreadableError(cause)
    try:
        _read_text(_plain("\n".join(parts)), first, collector)
    except _InvalidError as error:
        raise UnreadableError(str(error), first + error.line - 1) from None


def _plain(text: str) -> str:
    """Without comments and trailing commas, and with every line in its place."""
    text = _COMMENT.sub(lambda m: m[1] or "\n" * m[0].count("\n"), text.replace("\xa0", " "))
    return _LAST_COMMA.sub(lambda m: m[1] or " ", text)


def _read_text(text: str, first: int, collector: Collector) -> None:
    line, previous = first, 0
    for position, value in list(_values(text)):
        line, previous = line + text.count("\n", previous, position), position
        for entry in _entries(value):
            collector.read(line, _parse_entry, entry)


class _InvalidError(InputError):
    def __init__(self, cause: str, line: int) -> None:
        super().__init__(f"not valid JSON: {cause}")
        self.line = line


def _values(text: str) -> Iterator[tuple[int, Any]]:
    """Each value and where it starts. An outer array is taken apart, to place its elements."""
    position = _skip(text, 0)
    while position < len(text):
        value, end = _decode(text, position)
        wrapper = _LIST_START.match(text, position)
        if isinstance(value, list) or wrapper:
            position = _skip(text, wrapper.end() if wrapper else position + 1)
            while text[position] != "]":
                element, after = _decode(text, position)
                yield position, element
                position = _skip(text, after)
        else:
            yield position, value
        position = _skip(text, end)


def _skip(text: str, position: int) -> int:
    gap = _GAP.match(text, position)
    return gap.end() if gap else position


def _decode(text: str, position: int) -> tuple[Any, int]:
    try:
        return _DECODER.raw_decode(text, position)
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        raise _InvalidError(cause[0].lower() + cause[1:], error.lineno) from None
    except (ValueError, RecursionError):
        line = text.count("\n", 0, position) + 1
        raise _InvalidError("a number is too long, or the nesting too deep", line) from None


def _entries(value: Any) -> list[tuple[str, Any]]:
    """The entries of a value, each with the path to it."""
    for name in _LISTS:
        if isinstance(value, dict) and isinstance(value.get(name), list):
            return [(f"{name}[{i}]: ", entry) for i, entry in enumerate(value[name])]
    return [("", value)]


def _parse_text(line: str, warn: Warn) -> list[Item]:
    entries = [entry for _, value in _values(_plain(line)) for entry in _entries(value)]
    return [item for entry in entries for item in _parse_entry(entry, warn)]


def _parse_entry(entry: tuple[str, Any], warn: Warn) -> list[Item]:
    path, value = entry
    try:
        if isinstance(value, str) and (found := commands.find(value)):
            return [item for command in found for item in commands.parse(command, warn)]
        return [_item(value)]
    except InputError as error:
        raise InputError(f"{path}{error}") from None


def _item(value: Any) -> Item:
    if not isinstance(value, _Object):
        return Item(parse_problem(value))
    problem = value.get("problem", value)
    for fields in value, problem:
        if repeated := getattr(fields, "repeated", None):
            raise InputError(f"{repeated}: is given twice")
    if problem is value:
        problem = {name: given for name, given in value.items() if name not in ("count", "split_k")}
    conv = parse_problem(problem)
    return counted(conv, value.get("count"), value.get("split_k"))
