"""The formats, and the choice among them by a source's content."""

from tuner_service.text import UnreadableError

from . import foreign, json, log, onnx, table
from .collector import Collector
from .reading import BadLine, Reading
from .source import Source

FORMATS = [
    onnx.FORMAT,
    json.FORMAT,
    table.FORMAT,
]
"""The first that recognises a source reads it. What none recognises is read as a log."""


def needs_native_code(source: Source) -> bool:
    return any(each.native and each.recognises(source) for each in FORMATS)


def read(source: Source, origin: str) -> Reading:
    collector = Collector(origin)
    try:
        source.check_size()
        if cause := foreign.refusal(source):
            raise UnreadableError(cause)
        chosen = next(each for each in (*FORMATS, log.FORMAT) if each.recognises(source))
        chosen.read(source, collector)
    except UnreadableError as error:
        return collector.abandon(error)
    reading = collector.finish()
    if not reading.items and not reading.errors:
        *names, last = (each.name for each in (log.FORMAT, *FORMATS))
        cause = f"no convolution found: expected {', '.join(names)}, or {last}"
        reading.errors.append(BadLine(origin, None, cause))
    return reading
