"""The formats, and the choice among them by a source's content."""

from contextlib import suppress

from tuner_service.text import UnreadableError

from . import commands, foreign, json, log, onnx, table, xlsx
from .collector import Collector
from .reading import BadLine, Reading
from .source import Source

FORMATS = [
    xlsx.FORMAT,
    onnx.FORMAT,
    json.FORMAT,
    table.FORMAT,
]
"""The first that recognises a source reads it. What none recognises is read as a log."""


def needs_isolation(source: Source) -> bool:
    return any(each.isolated and each.recognises(source) for each in FORMATS)


def read(source: Source, origin: str) -> Reading:
    collector = Collector(origin)
    try:
        source.check_size()
        foreign.check_start(source)
        chosen = next(each for each in (*FORMATS, log.FORMAT) if each.recognises(source))
        if not chosen.isolated:
            foreign.check_lines(source)
        chosen.read(source, collector)
        reading = collector.finish()
    except UnreadableError as error:
        reading = collector.abandon(error)
    return reading if reading.items else _explained(reading, source, origin)


def _explained(reading: Reading, source: Source, origin: str) -> Reading:
    *names, last = (each.name for each in (log.FORMAT, *FORMATS))
    expected = f"expected {', '.join(names)}, or {last}"
    with suppress(UnreadableError):  # It is among the errors already.
        ours = needs_isolation(source) or any(map(commands.starts_in, source.head_lines))
        if not ours and (found := foreign.named(source)):
            cause = f"this is {found[1]}, which is not read: {expected}"
            return Reading(errors=[BadLine(origin, found[0], cause)])
    reading.errors = reading.errors or [BadLine(origin, None, f"no convolution found: {expected}")]
    return reading
