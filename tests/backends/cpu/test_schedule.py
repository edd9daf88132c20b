"""A chain's schedule, played on windows that hold each element's own offset."""

import random
from itertools import product

import numpy as np
import pytest

from tests.support import conv
from tuner_service.backends.cpu.channels_last.geometry import geometry_of
from tuner_service.backends.cpu.channels_last.schedule import schedule
from tuner_service.backends.cpu.channels_last.tasks import Tiling, footprints

CHANNELS = 5


def random_chain(rng):
    """Each layer's geometry, and for each task the pixels that it reads and writes."""
    size = rng.choice([1, rng.randint(20, 30)]), rng.randint(20, 30)
    batch, found = rng.randint(1, 2), []
    for _ in range(3):
        taps = [min(n, rng.choice([2, 3])) for n in size]
        layer = conv(
            batch=batch,
            in_channels=CHANNELS,
            out_channels=CHANNELS,
            input_size=size,
            kernel_size=taps,
            stride=rng.choice([1, 1, 2]),
            padding=[rng.choice([0, 0, 1, 4]), rng.choice([0, 1, 4])],
            input_layout="NHWC",
            output_layout="NHWC",
        )
        tiling = Tiling(rng.randint(1, 4), rng.randint(1, 30), rng.randint(1, 3))
        found.append((footprints(geometry_of(layer), tiling), tasks_of(layer, tiling)))
        size = layer.output_size
    return found


def tasks_of(layer, tiling):
    x, y = (np.arange(np.prod(t.shape[:3])).reshape(t.shape[:3]) for t in layer.operands[::2])
    x = np.pad(x, [(0, 0), *zip(layer.pad_left, layer.pad_right, strict=True)], constant_values=-1)
    windows = np.lib.stride_tricks.sliding_window_view(x, layer.kernel_size, (1, 2))
    windows, (rows, pixels, count, _) = windows[:, :: layer.stride[0], :: layer.stride[1]], tiling
    corners = product(range(len(y)), range(0, y.shape[1], rows), range(0, y.shape[2], pixels))
    boxes = [np.s_[image, i : i + rows, j : j + pixels] for image, i, j in corners]
    return [
        [np.concatenate([t[box].ravel() for box in boxes[i : i + count]]) for t in (windows, y)]
        for i in range(0, len(boxes), count)
    ]


@pytest.mark.parametrize("seed", range(60))
def test_every_task_finds_its_source_in_the_window_and_runs_once(seed):
    rng = random.Random(seed)
    prints, tasks = zip(*random_chain(rng), strict=True)
    parts = rng.randint(1, min(3, len(tasks[-1])))
    bands, finished = rng.randint(1, len(tasks[-1]) // parts), []
    plan = schedule(prints, parts, bands)
    for part in range(parts):
        windows, done = [np.full(size, -1) for size in plan.windows], []
        for band, layer in product(range(bands), range(3)):
            at = part, band, layer
            if layer < 2:
                moved, kept, window = plan.moved[at], plan.kept[at], windows[layer]
                window[:kept] = window[moved : moved + kept].copy()
            for task in range(plan.first[at], plan.end[at]):
                read, written = (
                    CHANNELS * each[each >= 0, None] + range(CHANNELS)
                    for each in tasks[layer][task]
                )
                if layer:
                    places = read - plan.base[part, band, layer - 1]
                    assert (places >= 0).all() and (windows[layer - 1][places] == read).all()
                if layer < 2:
                    assert written.min() >= plan.base[at]
                    windows[layer][written - plan.base[at]] = written
                done.append((layer, task))
        assert len(done) == len(set(done))
        finished += [task for layer, task in done if layer == 2]
    assert finished == list(range(len(tasks[-1])))
