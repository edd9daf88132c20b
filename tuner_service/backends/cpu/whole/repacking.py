"""The packing of a filter that changes from call to call, in vectors."""

from math import prod

from ..copies import transposed
from .layer import Layer
from .packing import packed_shape
from .program import Index, Program


def repacking_kernel(layer: Layer, width: int, lanes: int, threads: int) -> Program | None:
    """For a forward layer whose filter has its outputs first or last, and fills its vectors."""
    w, shape, given = layer.w, packed_shape(layer, width), layer.conv.operands[1]
    if given.dtype != "f32" or layer.outputs % lanes:
        return None
    if w.output != 1 and not w.output == layer.depth >= lanes:
        return None
    out = Program([(prod(given.shape), "f32"), (1, "i32"), (prod(shape), "f32")])
    source, _, packed = out.buffers
    columns, depth, taps = layer.outputs // lanes, layer.depth, layer.across.taps
    workgroups = min(threads, layer.groups * columns)
    with out.each(*out.part(out.worker(workgroups), workgroups, layer.groups * columns)) as item:
        group, column = out.split(item, (layer.groups, columns))
        panel, within = out.split(column, (shape[3], width // lanes))
        x = out.held(group * w.group + column * (lanes * w.output))
        y = out.held((group * shape[3] + panel) * (depth * width) + within * lanes)

        def place(row: Index, tap: Index, channel: Index) -> Index:
            return y + ((row * taps + tap) * layer.inputs + channel) * width

        if w.output == 1:
            with (
                out.each(0, layer.down.taps) as row,
                out.each(0, taps) as tap,
                out.each(0, layer.inputs) as channel,
            ):
                at = x + row * w.row + tap * w.column + channel * w.input
                out.put(out.get(source, at, lanes), packed, place(row, tap, channel), lanes)
        else:
            square = out.stack(lanes * lanes, "f32")
            axes = (w.row, layer.down.taps), (w.column, taps), (w.input, layer.inputs)
            with out.each(0, depth, lanes) as step:
                # The last square overlaps the one before it.
                first = out.least(step, depth - lanes)
                lines = [out.get(source, x + first + i * depth, lanes) for i in range(lanes)]
                for i, line in enumerate(transposed(out, lines, "f32")):
                    out.put(line, square, i * lanes, lanes)
                with out.each(0, lanes) as k:
                    digits = (out.modulo(out.over(first + k, s or 1), n) for s, n in axes)
                    out.put(out.get(square, k * lanes, lanes), packed, place(*digits), lanes)
    return out
