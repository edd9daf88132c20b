"""Finds driver commands in a line of a log or a script."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

from tuner_service.errors import InputError

from . import aten, capacity, ckprofiler, miopen
from .collector import Warn
from .miopen import flags
from .reading import Item

Dialect = Literal["miopen", "turbine", "ck", "aten", "fault"]
Command = tuple[Dialect, str, str]
"""The dialect, the arguments (of a fault: its cause), and what MIOpen's logger says was called."""

_DASHES = "-\u2010-\u2015\u2212"
_PROGRAMS: dict[str, Dialect] = {
    "MIOpenDriver": "miopen",
    "iree-boo-driver": "turbine",
    "fusilli_benchmark_driver": "turbine",
    "ckProfiler": "ck",
}
_UNKNOWN = f"a convolution's flags, but no known command: use {', '.join(_PROGRAMS)}"
_NO_COMMAND = "flags without a command: does the line above lack a final backslash?"
_MOST_IN_A_LINE = 100
# A flag or a number must follow soon, or the line only talks about the program.
_PROGRAM = re.compile(
    rf"({'|'.join(_PROGRAMS)})(?:\.exe)?[\"':]?\s+"
    rf"(?=[{_DASHES}]\S*\s+[^\s|>]|\w+\s+(?:[{_DASHES}]|[\d$]\w*\s+[\d$])"
    r"|conv(?:b?fp\d+|int\d+)?\b|grouped_conv)"
)
_BARE = re.compile(
    rf"conv(?:b?f\w{{1,4}}|int\w{{1,3}})?\s+(?:\w+\s+\d+\s+)?[{_DASHES}]\S+[\s=]+\S"
    r"|grouped_conv\w{0,60}\s+\S+\s+[\d$]"
)
_ATEN = re.compile(r"""aten::[\w.]+["']?[\s,]+\\?["']*\[\[""")
_OWN_FLAGS = r"(?:\s+--?[a-z][\w-]*(?:[ =](?!conv)[\w./]+)?)*"
_BARE_OTHER = re.compile(
    rf"\s*(?:--\w++\s++\d*+\s*+){{0,5}}({miopen.OTHER_OPERATION.pattern}\s+-\S+\s+\w.*)"
)
_ONLY_PROGRAM = re.compile(
    rf"(?:(?:{'|'.join(_PROGRAMS)})(?:\.exe)?|\$\{{?\w+\}}?)[\"']?{_OWN_FLAGS}\s*$"
)
_FIGURE = r"[-+]?\d+(?:\.\d|\s*(?:[mun\xb5\u03bc]?s|%|x|[GT]F[Ll]\w+)(?!\w))"
# Results follow a command as a figure with a point or a unit, or as any after a wide gap.
_RESULTS = re.compile(rf"(?<=\S)(?:[,:]?\s++|,)(?:[A-Za-z_]{{3,}}\s?[:=]\s*+)?[(\[]?{_FIGURE}")
_WIDE_RESULTS = re.compile(
    rf"{_RESULTS.pattern}|(?<=\S)(?:\s\s|\t)\s*+(?:[(\[]?[-+]?\d|[A-Z][A-Z./]+\b)"
)
_SIZES = re.compile(r"-(?:c|-in_channels)[ =]\d.{0,200}? -(?:[kH]|-in_h)[ =]\d")
_ONLY_FLAGS = re.compile(
    r"\s*(?:-[nckHWyxpquvljmgF]|--(?:in|out|fil|pad|conv|dilation|group)_\w+)\s+\w+(?:\s+-|\s*$)"
)
_CALLER = re.compile(r"miopen\w*?Convolution(Forward|BackwardData|BackwardWeights)")
_END = re.compile(r"[|;&<>\r#]|\s[-=]+>|\s\{(?=\D)")
_PLAIN = str.maketrans(
    dict.fromkeys("\u2010\u2011\u2012\u2013\u2015\u2212", "-")
    | dict.fromkeys("\"'`\\\u2018\u2019\u201c\u201d", "")
    | {"\u2014": "--"}
)


def find(line: str) -> Sequence[Command]:
    # MIOpen's logger repeats a few commands behind prefixes that differ only in time and rank.
    prefix, logger, rest = line.partition("): Command [")
    if logger and len(rest) < 1000 and '"' not in prefix:
        return _find_logged(rest)
    return _find(line)


@lru_cache(maxsize=capacity.MAX_PROBLEMS)
def _find_logged(rest: str) -> Sequence[Command]:
    return _find(f"Command [{rest}")


def _find(line: str) -> list[Command]:
    commands: list[Command] = []
    start = 0
    while start < len(line) and (found := _next(line, start)):
        if len(commands) == _MOST_IN_A_LINE:
            return [("fault", f"more than {_MOST_IN_A_LINE} commands in one line", "")]
        dialect, begin = found
        prefix = line[start:begin]
        # PowerShell lists a group's members in braces after its name.
        if start and ("#" in line[start - 1 : begin] or line[start - 1 : start + 1] == " {"):
            break
        text = _arguments(line[begin : begin + capacity.MAX_COMMAND + 1], prefix)
        commands.append((dialect, text, _caller(prefix)))
        start = begin + len(text) + 1
    if commands or "-" not in line:
        return commands
    if match := _BARE_OTHER.match(line):
        return [("turbine", match[1], "")]
    if _ONLY_FLAGS.match(line):
        return [("fault", _NO_COMMAND, "")]
    return [("fault", _UNKNOWN, "")] if _SIZES.search(line) else []


def starts_in(line: str) -> bool:
    return bool(_next(line, 0) or _BARE_OTHER.match(line))


def lacks_operation(line: str) -> bool:
    """Whether it ends with a program and that program's own flags."""
    return bool(_ONLY_PROGRAM.search(line[-500:]))


def is_readable(line: str) -> bool:
    try:
        return all(parse(command, lambda _: None) for command in find(line))
    except InputError:
        return False


def parse(command: Command, warn: Warn) -> list[Item]:
    dialect, text, caller = command
    if dialect == "fault":
        raise InputError(text)
    if len(text) > capacity.MAX_COMMAND:
        raise InputError(f"the command is over {capacity.MAX_COMMAND:,} characters")
    text = text.translate(_PLAIN)
    if dialect == "aten":
        return aten.parse(text, warn)
    if text.rstrip(" }").endswith(("...", "\u2026")):
        raise InputError("the command is cut short; PowerShell needs Format-Table -Wrap")
    text = _without_results(text, _RESULTS if dialect == "ck" else _WIDE_RESULTS)
    if not (words := text.rstrip(" \t.,:)").split()):
        raise InputError("the command has no arguments")
    if dialect == "ck":
        return ckprofiler.parse(words, warn)
    return miopen.parse(words, dialect == "turbine", caller, warn)


def _without_results(text: str, results: re.Pattern[str]) -> str:
    for match in results.finditer(text):
        command, rest = text[: match.start()], text[match.start() :].split()
        is_value = flags.takes_value("".join(command.split()[-1:]))
        if not is_value and not any(map(flags.is_known, rest)):
            return command
    return text


def _next(line: str, start: int) -> tuple[Dialect, int] | None:
    """The next command's dialect, and where its arguments begin."""
    if "aten::" in line and (match := _ATEN.search(line, start)):
        return "aten", match.start()
    # Looking for a word is far quicker than a pattern, and most lines of a log have none.
    if ("river" in line or "ckProfiler" in line) and (match := _PROGRAM.search(line, start)):
        return _PROGRAMS[match[1]], match.end()
    if "conv" not in line or not (match := _BARE.search(line, start)):
        return None
    begin = match.start()
    if begin and (line[begin - 1].isalnum() or line[begin - 1] in "_-/."):
        return None
    before = "".join(line[max(start, begin - 200) : begin].split()[-1:]).lower()
    if match[0].startswith("grouped"):
        return "ck", begin
    if "driver" in before or re.search(r"\$\{?\w", before):
        return "turbine" if "boo" in before or ".py" in before else "miopen", begin
    # After a plain word, `conv` is an argument of some other program.
    plain = before[-1:].isalpha() and "=" not in before and before not in ("ms", "us", "--dump")
    return None if plain else ("turbine", begin)


def _arguments(rest: str, prefix: str) -> str:
    """Up to a redirection, a pipe, a comment, or the end of the quotes around the command."""
    for quote in '"', "`":
        if quote in prefix and prefix.count(quote) % 2:
            rest = rest.partition(quote)[0]
    end = _END.search(rest)
    while end and rest[: end.end()].endswith(("-#", "-\\#")):
        end = _END.search(rest, end.end())
    if not end:
        return rest
    text = rest[: end.start()]
    # In `2>log` the 2 belongs to the redirection; in `-F 2>log` it was meant as a value.
    if end[0] == ">" and re.search(r"\s(?:[^\s-]\S*|-\d+)\s+[12]$", text):
        return text[:-1]
    return text


def _caller(prefix: str) -> str:
    if "miopen" in prefix and (match := _CALLER.search(prefix)):
        return match[1]
    return "logger" if "Command [" in prefix else ""
