"""The problems in JSON text, each with its line."""

from typing import Any

from tuner_service.errors import InputError
from tuner_service.problem.parse import parse_problem
from tuner_service.text import Lines, UnreadableError

from .. import capacity, commands
from ..collector import Collector, Warn
from ..reading import Item, counted
from ..source import is_blank_or_comment
from . import syntax

_LISTS = ("problems", "items")


def looks_like_problem(line: str) -> bool:
    return line.startswith("{") and '"in_channels"' in line and 'put_size"' in line


def is_object(line: str) -> bool:
    try:
        return [type(value) for value in syntax.values([(1, line)])] == [syntax.Object]
    except syntax.InvalidError:
        return False


def read_lines(lines: Lines, collector: Collector) -> None:
    for number, line in lines:
        if not is_blank_or_comment(line):
            read_line(number, line, collector)


def read_line(number: int, line: str, collector: Collector, times: int = 1) -> None:
    if not line.lstrip().startswith(("{", "[", '"')) and (found := commands.find(line)):
        for command in found:
            collector.read_repeated(number, commands.parse, command)
    elif len(line) < 1000 and line.count("{") == 1:
        collector.read_repeated(number, _parse_text, line, times)
    else:
        try:
            _read([(number, line)], collector, times)
        except syntax.InvalidError as error:
            collector.fail(number, str(error))


def read_document(lines: Lines, collector: Collector) -> None:
    kept, size = [], 0
    for entry in lines:
        kept.append(entry)
        if (size := size + len(entry[1]) + 1) > capacity.MAX_DOCUMENT:
            limit = f"{capacity.MAX_DOCUMENT:,} characters"
            raise UnreadableError(f"the JSON document is over {limit}: use JSON Lines")
    try:
        _read(kept, collector)
    except syntax.InvalidError as error:
        raise UnreadableError(str(error), error.line) from None


def _read(lines: list[tuple[int, str]], collector: Collector, times: int = 1) -> None:
    for path, value in _entries(lines):
        collector.read(getattr(value, "line", lines[0][0]), _parse_entry, (path, value), times)


def _entries(lines: list[tuple[int, str]]) -> list[tuple[str, Any]]:
    """Each with the path to it, where it is in a named list."""
    found = []
    for root in syntax.values(lines):
        for value in root if isinstance(root, list) else [root]:
            lists = (
                n for n in _LISTS if isinstance(value, dict) and isinstance(value.get(n), list)
            )
            if name := next(lists, None):
                found += [(f"{name}[{i}]: ", entry) for i, entry in enumerate(value[name])]
            else:
                found.append(("", value))
    return found


def _parse_text(line: str, warn: Warn) -> list[Item]:
    return [item for entry in _entries([(1, line)]) for item in _parse_entry(entry, warn)]


def _parse_entry(entry: tuple[str, Any], warn: Warn) -> list[Item]:
    path, value = entry
    try:
        if isinstance(value, str) and (found := commands.find(value)):
            return [item for command in found for item in commands.parse(command, warn)]
        return [_item(value)]
    except InputError as error:
        raise InputError(f"{path}{error}") from None


def _item(value: Any) -> Item:
    if not isinstance(value, syntax.Object):
        return Item(parse_problem(value))
    problem = value.get("problem", value)
    for fields in value, problem:
        if repeated := getattr(fields, "repeated", None):
            raise InputError(f"{repeated}: is given twice")
    if problem is value:
        problem = {name: given for name, given in value.items() if name not in ("count", "split_k")}
    conv = parse_problem(problem)
    return counted(conv, value.get("count"), value.get("split_k"))
