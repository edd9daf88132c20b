"""From the sums of a direct kernel's tile to the stored result."""

from dataclasses import dataclass

from ..copies import transposed
from ..vector_ir import vector
from .numbers import Floats
from .program import Index, Stack


@dataclass(frozen=True)
class Corner:
    """Where a tile's first output belongs."""

    at: Index
    channel: Index
    pixel: Index


def finish(out: Floats, sums: list[list[str]], fold: int, outputs: int, corner: Corner) -> None:
    """`sums` are by row and vector, and hold `outputs` channels."""
    layer, lanes, step = out.layer, out.lanes, len(sums[0]) * out.lanes
    if layer.y.channel == 1 and not out.finishes_slowly:
        for i, totals in enumerate(sums):
            _pixel(out, _folded(out, totals, fold), outputs, corner, i, i == len(sums) - 1)
        return
    # A long epilogue wants the registers, and as a loop it compiles sooner.
    kept = out.stack(-(-len(sums) // lanes) * lanes * step, out.dtype)
    for i, totals in enumerate(sums):
        parts = _folded(out, totals, fold)
        starts = [sum(size for _, size in parts[:j]) for j in range(len(parts))]
        for start, (total, size) in zip(starts, parts, strict=True):
            out.put(total, kept, i * step + start, size)
    if layer.y.channel > 1 and layer.across.phases == 1 and out.dtype == "f32":
        _planes(out, kept, step, len(sums), outputs, corner)
        return
    with out.each(0, len(sums)) as row:
        places = zip(starts, parts, strict=True)
        parts = [(out.get(kept, row * step + start, size), size) for start, (_, size) in places]
        _pixel(out, parts, outputs, corner, row, True)


def _pixel(
    out: Floats, parts: list[tuple[str, int]], outputs: int, corner: Corner, row: Index, last: bool
) -> None:
    """The last position of a dgrad's phase may lie outside."""
    across, start = out.layer.across, 0
    beyond, pixel = last and across.size % across.phases, row * across.phases
    with out.when(out.inside((corner.pixel + pixel, across.size)) if beyond else None):
        for total, size in parts:
            if (count := min(size, outputs - start)) < size:
                total = out.pick(total, vector(size, out.dtype), range(count))
            at = corner.at + out.layer.y.at(0, 0, pixel, start)
            out.write(total, at, corner.channel + start, count)
            start += size


def _planes(out: Floats, kept: Stack, step: int, rows: int, outputs: int, corner: Corner) -> None:
    """For a result with its channels first, squares of the tile are transposed."""
    lanes = out.lanes
    square = out.stack(lanes * (lanes + 1), out.dtype)
    for first in range(0, rows, lanes):
        count = min(lanes, rows - first)
        with out.each(0, outputs, lanes) as start:
            lines = [out.get(kept, (first + i) * step + start, lanes) for i in range(count)]
            for i, line in enumerate(transposed(out, (lines * lanes)[:lanes], out.dtype)):
                out.put(line, square, i * lanes, lanes)
            with out.each(0, out.least(lanes, outputs - start)) as j:
                at = corner.at + out.layer.y.at(0, 0, first, start + j)
                out.write_plane(
                    out.get(square, j * lanes, count), at, corner.channel + start + j, count
                )


def _folded(out: Floats, totals: list[str], fold: int) -> list[tuple[str, int]]:
    """Sums each `fold` neighbouring lanes. Gives the vectors that are left, and their lanes."""
    parts = [(total, out.lanes) for total in totals]
    for _ in range(fold.bit_length() - 1):
        halved = []
        while parts:
            value, lanes = parts.pop(0)
            other = parts.pop(0)[0] if parts and parts[0][1] == lanes == out.lanes else ""
            kind, both = vector(lanes, out.dtype), lanes * (2 if other else 1)
            even, odd = (out.pick(value, kind, range(i, both, 2), other) for i in (0, 1))
            halved.append((out.plus(even, odd, both // 2), both // 2))
        parts = halved
    return parts
