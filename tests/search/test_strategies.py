"""What every strategy promises."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.search.spaces import search, tiled_space
from tuner_service.errors import InputError
from tuner_service.search import STRATEGIES, strategy_named

pytestmark = [pytest.mark.parametrize("name", STRATEGIES), pytest.mark.filterwarnings("error")]

VALUES = st.sampled_from([-3, 0, 1, 2, 7, 64, 2**70, "", "a", "b"])
KNOBS = st.dictionaries(st.sampled_from("wxyz"), VALUES)
TIMES = st.sampled_from([None, 0.0, math.nan, math.inf, 1e-9, 1.0, 1.0, 2.0, 1e9])


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    table=st.lists(st.tuples(KNOBS, TIMES), min_size=12, max_size=24),
    hints=st.lists(KNOBS, max_size=2),
    ordered=st.booleans(),
    batch=st.integers(1, 5),
)
def test_any_space_is_handed_out_once(name, table, hints, ordered, batch):
    points, times = zip(*table, strict=True)
    strategy = strategy_named(name)(points, ordered=ordered, hints=hints)
    assert sorted(search(strategy, times, 99, lambda time: time, batch)) == list(range(len(table)))
    assert strategy.ask() is None
    assert strategy.converged


@pytest.mark.parametrize("ordered", [True, False])
@pytest.mark.parametrize("size", [0, 1, 2, 15])
def test_points_without_knobs_and_with_equal_times(name, size, ordered):
    points = [{}] * size
    strategy = strategy_named(name)(points, ordered=ordered, seed=-1)
    assert sorted(search(strategy, points, 99, lambda _: 1.0)) == list(range(size))


def test_asks_need_no_answers_and_skip_stored_trials(name):
    strategy = strategy_named(name)([{"m": m} for m in range(60)])
    for row in range(0, 60, 5):
        strategy.tell(row, row or None)
    assert sorted(iter(strategy.ask, None)) == [row for row in range(60) if row % 5]
    assert not strategy.converged


def test_the_seed_decides_the_run(name):
    points = tiled_space()
    first, again, other = (
        search(strategy_named(name)(points, seed=seed), points, 25) for seed in (1, 1, 2)
    )
    assert first == again != other


@pytest.mark.parametrize("row", [-1, 3])
def test_a_row_outside_the_space_is_refused(name, row):
    with pytest.raises(IndexError, match="space of 3"):
        strategy_named(name)([{"m": m} for m in range(3)]).tell(row, 1.0)


def test_an_unknown_name_lists_the_known_ones(name):
    with pytest.raises(InputError, match=f"'annealing'.*{name}"):
        strategy_named("annealing")([{}])
