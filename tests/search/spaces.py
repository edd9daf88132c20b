"""A made-up space with the traits of a real one, and a loop to search it."""

import itertools
import math

import numpy as np


def tiled_space(ms=(1, 2, 3, 4, 6, 8, 14), ns=(4, 8, 16, 32, 48, 64), ks=(0, 1, 4, 16)):
    """Two families with different knobs."""
    direct = itertools.product(ms, ns, ks, (0, 1))
    packed = itertools.product(ms, ns, ("mnk", "nmk", "kmn"), (8, 32, 128))
    return [
        *({"pipeline": "direct", "m": m, "n": n, "k": k, "peel": p} for m, n, k, p in direct),
        *({"pipeline": "packed", "m": m, "n": n, "order": o, "block": b} for m, n, o, b in packed),
    ]


def cost(point):
    """1 at the optimum. Large tiles fail, right beside it."""
    if point["m"] * point["n"] > 200:
        return None
    time = 1 + 0.3 * math.log2(point["m"] / 6) ** 2 + 0.3 * math.log2(point["n"] / 32) ** 2
    if point["pipeline"] == "direct":
        return time * (1.5 + 0.02 * point["k"])
    return time * (1 + 0.2 * (point["order"] != "nmk") + 0.1 * abs(math.log2(point["block"] / 32)))


def search(strategy, points, trials, time_of=cost, batch=1, noise=0.0):
    """The rows that were tried, in order."""
    rng, visited = np.random.default_rng(0), []
    while len(visited) < trials:
        rows = [row for _ in range(batch) if (row := strategy.ask()) is not None]
        if not rows:
            break
        for row in reversed(rows):
            time = time_of(points[row])
            strategy.tell(row, time and time * math.exp(rng.normal(0, noise)))
        visited += rows
    return visited
