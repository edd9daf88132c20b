"""A kernel's work as tasks in raster order, and what each of them reads and writes."""

from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .geometry import Geometry, Strides

Ints = NDArray[np.int64]
TaskWriter = Callable[..., None]
"""Takes a workgroup's scratch, if the kernel has any, and a task's coordinates."""


class Tiling(NamedTuple):
    """Boxes of `rows` by `pixels` positions cover the result. A task has `boxes` of them."""

    rows: int
    pixels: int
    boxes: int = 1
    overhang: int = 0
    """Further pixels whose windows a box reads."""


class Footprint(NamedTuple):
    """For each task, offsets in a tensor with its channels last. Both rise."""

    start: Ints
    end: Ints


def footprints(shape: Geometry, tiling: Tiling) -> tuple[Footprint, Footprint]:
    """In the source and in the result."""
    down, across = shape.down, shape.across
    grid = shape.batch, -(-down.positions // tiling.rows), -(-across.positions // tiling.pixels)
    boxes = np.arange(0, prod(grid), tiling.boxes)
    image, top, left = np.unravel_index(boxes, grid)
    last_image, bottom, right = np.unravel_index(np.append(boxes[1:], prod(grid)) - 1, grid)
    top, bottom = top * tiling.rows, (bottom + 1) * tiling.rows
    left, right = left * tiling.pixels, (right + 1) * tiling.pixels + tiling.overhang
    read = _between(
        shape.x,
        (down.source, across.source),
        (image, top * down.stride + down.reach[0], left * across.stride + across.reach[0]),
        (last_image, down.span(bottom) + down.reach[0], across.span(right) + across.reach[0]),
        grid[1] == 1,
    )
    written = _between(
        shape.y,
        (down.size, across.size),
        (image, top * down.phases, left * across.phases),
        (last_image, bottom * down.phases, right * across.phases),
        grid[1] == 1,
    )
    return read, written


def _between(
    steps: Strides, size: tuple[int, int], start: Any, end: Any, is_one_band: bool
) -> Footprint:
    """Whole rows, unless there is only one. Padding is cut off."""
    (height, width), by_pixels = size, is_one_band and size[0] == 1
    first, last = (
        image * steps.image
        + steps.pixel * (pixel.clip(0, width) if by_pixels else row.clip(0, height) * width)
        for image, row, pixel in (start, end)
    )
    return Footprint(first, last)
