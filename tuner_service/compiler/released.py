"""Entries as the first release stored them, whose matchers took some ops that they should not."""

import re
from dataclasses import replace

from tuner_service.records import Entry

from . import matchers
from .inject import CALL, Site, rewrite
from .text import MARKER

_TYPES = re.compile(r"lhs_type = (\w+), rhs_type = (\w+)")
_INPUT = re.compile(r"([A-Z]+)<([\dx]+)x(\w+)> \* ")


def sound(entry: Entry) -> Entry:
    """The same config or kernels under today's matcher. Any other entry is returned as it is."""
    if entry.definitions:
        return _rewrite(entry)
    if "match.regions" not in entry.matcher and (types := _TYPES.search(entry.matcher)):
        return replace(entry, matcher=entry.matcher + matchers.multiplies_and_adds(types.groups()))
    return entry


def _rewrite(entry: Entry) -> Entry:
    padding = re.search(r"static_low = array<i64: ([\d, ]+)>", entry.config)
    described = _INPUT.match(entry.signature)

    def prove(out: matchers.Proof) -> Site:
        if padding and described:
            layout, sizes, dtype = described.groups()
            source = zip(map(int, sizes.split("x")), map(int, padding[1].split(",")), strict=True)
            x = out.unpadded("%op", layout, list(source), dtype)
        else:
            x = out.operand("%op", 0)
        return Site([x, out.operand("%op", 1), out.operand("%op", 2)])

    definitions = entry.definitions.replace(f"private @{MARKER}(", f"private @{CALL}(")
    return rewrite(entry.signature, entry.matcher, prove, definitions, int(bool(padding)))
