"""Logs, scripts and dumps: the lines that hold a problem, among any others."""

from tuner_service.text import Lines

from .. import commands, hlo
from ..collector import Collector
from ..format import Format
from ..json import values
from . import counts
from .joining import statements


def read(head: list[str], lines: Lines, collector: Collector) -> None:
    module = hlo.Module(collector)
    typed = others = first_other = 0
    if meaning := counts.leading_numbers(head):
        collector.warn(None, f"the numbers before the commands are read as {meaning}")
    for number, statement in statements(lines):
        times, line = counts.split(statement, meaning == "counts")
        if module.take(number, line, times):
            continue
        if line[:1] == "{" and values.looks_like_problem(line):
            values.read_line(number, line, collector, times)
            continue
        found = commands.find(line)
        for command in found:
            collector.read_repeated(number, commands.parse, command, times)
        if found:
            typed += not found[0][2]
        elif number > 10 or not counts.TITLES.fullmatch(line):
            others, first_other = others + 1, first_other or number
    module.finish()
    # Other output is normal in a log. In a list that somebody typed it may be a slip.
    if 0 < others <= typed:
        more = f", nor do {others - 1:,} more" if others > 1 else ""
        collector.warn(first_other, f"skipped: this line holds no command{more}")


FORMAT = Format(
    "driver commands, XLA HLO",
    lambda source: True,
    lambda source, collector: read(source.head_lines, source.lines(), collector),
)
