"""The data gradient, as forward convolutions of dy with parts of the flipped filter.

With a stride, each position of dx meets only every few taps. Seen as rows of `stride` positions,
each column of dx is a convolution of its own, so no inserted zero is ever multiplied. Columns
with the same number of taps and the same offset are one convolution with more channels.
"""

from dataclasses import dataclass, replace
from itertools import groupby, product
from math import gcd, prod

from ..root import Root, Window
from .forward import ConvWriter
from .tensors import Tensor


@dataclass(frozen=True)
class _Phases:
    """Columns of dx along one axis that are computed together."""

    first_tap: int
    count: int
    tap_step: int
    skipped: int
    """Leading positions of dy that play no part."""
    window: Window


def _phases(axis: Window) -> list[_Phases]:
    common = gcd(axis.stride, axis.dilation)
    tap_step, dilation = axis.stride // common, axis.dilation // common
    found = []
    for (taps, row), members in groupby(
        range(min(tap_step, axis.kernel)),
        lambda tap: (len(range(tap, axis.kernel, tap_step)), tap * axis.dilation // axis.stride),
    ):
        pad = (taps - 1) * dilation + row - axis.pad_left // axis.stride
        skipped, columns = max(-pad, 0), list(members)
        if skipped < axis.output:
            spacing = dilation if taps > 1 else 1
            window = Window(axis.output - skipped, taps, _rows(axis), 1, spacing, max(pad, 0))
            found.append(_Phases(columns[0], len(columns), tap_step, skipped, window))
    return found


def _rows(axis: Window) -> int:
    return (axis.pad_left + axis.size - 1) // axis.stride - axis.pad_left // axis.stride + 1


def data_gradient(out: ConvWriter, forward: Root, dy: Tensor, w: Tensor) -> Tensor:
    x_layout, w_layout, y_layout = forward.given_layouts
    counts = {"N": forward.batch, "G": forward.groups}
    dy_sizes = counts | {"C": forward.outputs} | {a: s.output for a, s in forward.spatial.items()}
    dx_sizes = counts | {"C": forward.inputs} | {a: s.size for a, s in forward.spatial.items()}
    # A lower-case letter is the column within a row of that axis.
    grid_layout = "".join(a + a.lower() if a in forward.spatial else a for a in x_layout)
    grid_sizes = dx_sizes | {a: _rows(s) for a, s in forward.spatial.items()}
    grid_sizes |= {a.lower(): s.stride for a, s in forward.spatial.items()}
    grid_shape = tuple(grid_sizes[a] for a in grid_layout)
    columns = "".join(forward.spatial).lower()
    part_layout = x_layout.replace("C", columns + "C")
    grid = None
    for chosen in product(*map(_phases, forward.windows)):
        phases = dict(zip(forward.spatial, chosen, strict=True))
        root = replace(
            forward,
            inputs=forward.outputs,
            outputs=forward.inputs * prod(p.count for p in chosen),
            windows=tuple(p.window for p in chosen),
            given_layouts=(y_layout, w_layout.translate(str.maketrans("OI", "IO")), x_layout),
        )
        source = dy
        if any(p.skipped for p in chosen):
            starts = [phases[a].skipped if a in phases else 0 for a in y_layout]
            shape = [dy_sizes[a] for a in y_layout]
            kept = [size - start for size, start in zip(shape, starts, strict=True)]
            source = out.slice(out.reshape(dy, shape), starts, kept)
        sums = out.convolve(root, source, _taps(out, forward, phases, w))
        if all(s.stride == 1 for s in forward.windows):
            return sums
        sizes = grid_sizes | {a.lower(): p.count for a, p in phases.items()}
        part = out.reshape(sums, [sizes[a] for a in part_layout])
        part = out.transpose(part, [part_layout.index(a) for a in grid_layout])
        if part.shape == grid_shape:
            grid = part
            continue
        offsets, strides = dict.fromkeys(grid_layout, 0), dict.fromkeys(grid_layout, 1)
        for a, s in forward.spatial.items():
            offsets[a.lower()] = phases[a].first_tap * s.dilation % s.stride
            strides[a.lower()] = s.dilation if phases[a].count > 1 else 1
        grid = grid or out.zeros(grid_shape, sums.dtype)
        grid = out.insert(part, grid, list(offsets.values()), list(strides.values()))
    grid = grid or out.zeros(grid_shape, forward.accumulator)
    whole = out.reshape(grid, [grid_sizes[a] * grid_sizes.get(a.lower(), 1) for a in x_layout])
    margins = {a: s.pad_left % s.stride for a, s in forward.spatial.items()}
    return out.slice(whole, [margins.get(a, 0) for a in x_layout], [dx_sizes[a] for a in x_layout])


def _taps(out: ConvWriter, forward: Root, phases: dict[str, _Phases], w: Tensor) -> Tensor:
    """The taps that these columns meet, last first, with the columns ahead of the channels."""
    if all(s.kernel == 1 for s in forward.windows):
        return w
    layout = forward.given_layouts[1]
    sizes = {"G": forward.groups, "O": forward.outputs, "I": forward.inputs}
    w = out.reshape(w, [sizes.get(a) or forward.spatial[a].kernel for a in layout])
    for axis, p in phases.items():
        sizes |= {axis: p.window.kernel, axis.lower(): p.count}
    wide_layout = layout.replace("I", "".join(phases).lower() + "I")

    def pick(_: str) -> str:
        at = dict(zip(wide_layout, out.positions(len(wide_layout)), strict=True))
        for axis, p in phases.items():
            last = p.first_tap + (p.window.kernel - 1) * p.tap_step
            tap = f"affine_map<(d0, d1) -> ({last} + d0 - d1 * {p.tap_step})>"
            at[axis] = out.op(f"affine.apply {tap}({at[axis.lower()]}, {at[axis]})")
        return out.extract(w, [at[a] for a in layout])

    return out.map([], out.empty([sizes[a] for a in wide_layout], w.dtype), pick)
