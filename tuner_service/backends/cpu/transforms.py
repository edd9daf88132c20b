"""The dispatches that take an operand to Winograd's points, and the sums back."""

from contextlib import ExitStack

from .vector_ir import VectorWriter, vector, workgroups_for
from .winograd import POINTS, Transform


def transform_kernel(transform: Transform, lanes: int, workgroups: int) -> VectorWriter:
    out = VectorWriter([(size, "f32") for size in transform.sizes])
    counts = [transform.outer, transform.tiles, -(-transform.inner // lanes)]
    workgroups = workgroups_for(transform.sizes[1], workgroups)
    shared = max(range(len(counts)), key=lambda i: min(counts[i], workgroups))
    parts = min(counts[shared], workgroups)
    bounds = [(out.index(0), out.index(count)) for count in counts]
    bounds[shared] = out.share(out.workgroup(parts), parts, counts[shared])
    rows = len(transform.matrix if transform.inverse else transform.matrix[0])
    last_rows = min(rows, transform.size - (transform.tiles - 1) * transform.step)
    with ExitStack() as nest:
        at = [nest.enter_context(out.loop(*each)) for each in bounds]

        def peel_width(rows: int) -> None:
            out.peel(
                at[2], transform.inner, lanes, lambda n: _tile(out, transform, at, rows, n, lanes)
            )

        out.last_apart(at[1], transform.tiles, rows, last_rows, peel_width)
    return out


def _tile(
    out: VectorWriter, transform: Transform, at: list[str], rows: int, width: int, lanes: int
) -> None:
    """Past `rows` the plain tensor has ended: it reads as zero, and is not written."""
    inner, tiles, kind = transform.inner, transform.tiles, vector(lanes, "f32")

    def places(steps: tuple[int, int], count: int, apart: int) -> list[str]:
        first = out.linear(zip(at, (steps[0] * inner, steps[1] * inner, lanes), strict=True))
        return [out.linear([(first, 1)], i * apart * inner) for i in range(count)]

    def constant(value: int) -> str:
        return out.hoisted(f"arith.constant dense<{value}.0> : {kind}")

    plain = places((transform.size, transform.step), rows, 1)
    spread = places((tiles, 1), POINTS, transform.outer * tiles)
    read, written = (spread, plain) if transform.inverse else (plain, spread)
    mask = out.first_lanes(width, lanes) if width < lanes else None
    values = [out.load(out.buffers[0], place, lanes, mask) for place in read]
    for place, factors in zip(written, transform.matrix, strict=False):
        total = out.zeros(lanes, "f32")
        for value, factor in zip(values, factors, strict=False):
            if factor:
                total = out.op(f"vector.fma {value}, {constant(factor)}, {total} : {kind}")
        if transform.divisor != 1:
            total = out.op(f"arith.divf {total}, {constant(transform.divisor)} : {kind}")
        out.store(total, out.buffers[1], place, lanes, mask)
