import itertools
import random
from statistics import fmean

import pytest

from tests.search.spaces import cost, search, tiled_space
from tuner_service.search import strategy_named

POINTS = tiled_space()
BEST = {"pipeline": "packed", "m": 6, "n": 32, "order": "nmk", "block": 32}


def best_found(points, visited):
    return min(filter(None, (cost(points[row]) for row in visited)))


def runs(name, points, trials, *, ordered=False, **options):
    strategies = (strategy_named(name)(points, seed=seed, ordered=ordered) for seed in range(5))
    return [search(strategy, points, trials, **options) for strategy in strategies]


@pytest.mark.parametrize("batch", [1, 8])
def test_it_finds_the_optimum_under_noise_where_random_search_does_not(batch):
    learned, blind = (
        fmean(best_found(POINTS, rows) for rows in runs(name, POINTS, 56, batch=batch, noise=0.03))
        for name in ("surrogate", "random")
    )
    assert learned < 1.05 < blind


def test_it_learns_which_region_fails():
    def time_of(point):
        return None if point["n"] >= 32 else cost(point)  # Half the space, and the optimum.

    late = [row for rows in runs("surrogate", POINTS, 60, time_of=time_of) for row in rows[30:]]
    assert fmean(time_of(POINTS[row]) is None for row in late) < 0.2


def test_hints_come_first_then_the_top_of_the_prior():
    foreign = BEST | {"n": 30, "unroll": 2}
    strategy = strategy_named("surrogate")(POINTS, hints=[foreign, BEST, POINTS[200]])
    assert [strategy.ask() for _ in range(3)] == [POINTS.index(BEST), 200, 0]


def test_a_good_prior_is_followed():
    rng = random.Random(0)
    points = sorted(POINTS, key=lambda point: (cost(point) or 3) * rng.uniform(1, 2))
    with_prior, without = (
        fmean(best_found(points, rows) for rows in runs("surrogate", points, 16, ordered=ordered))
        for ordered in (True, False)
    )
    assert with_prior < 1.1 < without


def test_a_wrong_prior_is_overcome():
    points = sorted(POINTS, key=lambda point: -(cost(point) or 3))
    found = [best_found(points, rows) for rows in runs("surrogate", points, 60, ordered=True)]
    assert fmean(found) < 1.05


@pytest.mark.parametrize("ordered", [True, False])
def test_a_rare_family_at_the_bottom_gets_an_early_trial(ordered):
    strategy = strategy_named("surrogate")([*POINTS, {"pipeline": "rare"}], ordered=ordered)
    assert len(POINTS) in [strategy.ask() for _ in range(10)]


def test_a_batch_is_spread_out():
    points = [{"x": x} for x in range(100, 1100)]
    strategy = strategy_named("surrogate")(points, ordered=False)
    for row in range(0, 50, 5):
        strategy.tell(row, 1 + row % 7)
    batch = sorted(strategy.ask() for _ in range(4))
    assert min(b - a for a, b in itertools.pairwise(batch)) > 20


def test_thousands_of_stored_trials_guide_it_and_do_not_stop_it():
    points = tiled_space(ms=range(1, 21), ns=range(4, 68, 4))
    strategy = strategy_named("surrogate")(points, ordered=False)
    stored = [row for row in range(len(points)) if points[row] != BEST][:5200]
    for row in sorted(stored, key=lambda row: cost(points[row]) or 0):
        strategy.tell(row, cost(points[row]))
    assert not strategy.converged
    assert points.index(BEST) in search(strategy, points, 3)


def test_it_converges_only_after_the_optimum():
    strategy, visited = strategy_named("surrogate")(POINTS, ordered=False), []
    while not strategy.converged:
        visited += search(strategy, POINTS, 1)
    assert best_found(POINTS, visited) == 1
    assert 65 < len(visited) < len(POINTS) / 4


def test_failures_are_no_reason_to_stop():
    strategy = strategy_named("surrogate")(POINTS)
    search(strategy, POINTS, 150, lambda _: None)
    assert not strategy.converged
