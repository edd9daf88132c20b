"""Logs, scripts and dumps: the lines that hold a problem, among any others."""

from tuner_service.text import Lines

from .. import capacity, commands, hlo
from ..collector import Collector
from ..format import Format
from ..json import values
from ..source import COMMENTS, Source

# Of POSIX shells, cmd.exe and PowerShell.
_CONTINUATIONS = ("\\", " ^", " `")


def _read(source: Source, collector: Collector) -> None:
    module = hlo.Module(collector)
    typed = others = first_other = 0
    for number, line in _statements(source.lines()):
        if module.take(number, line):
            continue
        if line[0] == "{" and values.looks_like_problem(line):
            values.read_line(number, line, collector)
            continue
        found = commands.find(line)
        for command in found:
            collector.read_repeated(number, commands.parse, command)
        if not found:
            others, first_other = others + 1, first_other or number
        elif not found[0][2]:
            typed += 1
    module.close()
    # Other output is normal in a log. In a list that somebody typed it may be a slip.
    if 0 < others <= typed:
        more = f", nor do {others - 1:,} more" if others > 1 else ""
        collector.warn(first_other, f"skipped: this line holds no command{more}")


def _statements(lines: Lines) -> Lines:
    """Without blank lines and comments, and with continued lines joined."""
    start, pending = 0, ""
    for number, line in lines:
        line = line.strip()
        if not line or line.startswith(COMMENTS):
            continue
        if pending:
            if len(pending) > capacity.MAX_COMMAND or commands.starts_in(line):
                yield start, pending
            else:
                number, line = start, f"{pending} {line}"
            pending = ""
        if line.endswith(_CONTINUATIONS):
            start, pending = number, line[:-1]
        else:
            yield number, line
    if pending:
        yield start, pending


FORMAT = Format("MIOpenDriver or ckProfiler commands, XLA HLO", lambda source: True, _read)
