"""The count before each line of a log that `uniq -c` or PowerShell's Group-Object summed up."""

import re
from itertools import pairwise

from .. import commands

# Both tools align a count to the right, and put one space after it.
_ALIGNED = re.compile(r" +([1-9]\d{0,8}) (?=\S)")
_ANY = re.compile(r" *([1-9]\d{0,6})(?: (?=\S)|\t|[,;] ?)(?!.*\d:\d\d)")
TITLES = re.compile(r"Count +Name(?: +Group)?|-----(?: +-{4,5})+")


def leading_numbers(head: list[str]) -> str:
    """`counts` or `line numbers` where every command has a number that is not plainly a count."""
    lines = [line for line in head[:200] if commands.starts_in(line)]
    numbers = [int(match[1]) for line in lines if (match := _ANY.match(line))]
    if len(numbers) < len(lines) or all(map(_ALIGNED.match, lines)):
        return ""
    rising = len(numbers) > 1 and all(a < b for a, b in pairwise(numbers))
    return "line numbers" if rising and not any(map(_ALIGNED.match, lines)) else "counts"


def split(line: str, counted: bool) -> tuple[int, str]:
    match = (line[0] == " " and _ALIGNED.match(line)) or (counted and _ANY.match(line))
    return (int(match[1]), line[match.end() :].strip()) if match else (1, line.strip())
