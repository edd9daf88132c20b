import re
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tuner_service.dashboard import figures
from tuner_service.dashboard.knob_chart import knob_chart
from tuner_service.dashboard.progress_chart import progress_chart

TIMES = st.none() | st.floats(1e-3, 1e9)
KNOBS = st.dictionaries(st.sampled_from("abc"), st.integers(0, 3) | st.sampled_from(["", "x"]))


def rows(outcomes):
    return [
        SimpleNamespace(number=n, median_us=t, knobs=knobs, status="measured" if t else "crash")
        for n, (t, knobs) in enumerate(outcomes, 1)
    ]


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.tuples(TIMES, KNOBS), max_size=12))
def test_everything_is_drawn_inside_the_chart(outcomes):
    progress, knobs = progress_chart(rows(outcomes), None), knob_chart(rows(outcomes), {1}, [])
    assert (progress is None) == all(time is None for time, _ in outcomes)
    if progress:
        assert {dot.trial.number for dot in progress.dots} == set(range(1, len(outcomes) + 1))
        assert all(0 <= dot.x <= 100 and 0 <= dot.y <= 100 for dot in progress.dots)
        assert progress.y_ticks and progress.x_ticks
    for line in knobs.lines if knobs else ():
        assert all(0 <= float(n) <= 100 for n in re.findall(r"-?[\d.]+", line.path))


def test_the_best_line_only_falls_and_an_outlier_does_not_flatten_it():
    times = [100, 120, 50, None, 60, 70, 25, 80, 90, 95, 30, 1e6]
    chart = progress_chart(rows([(time, {}) for time in times]), 100)
    first, second, third = (dot for dot in chart.dots if dot.kind == "record")
    assert [dot.trial.number for dot in (first, second, third)] == [1, 3, 7]
    assert first.y == chart.default_y
    assert second.y - first.y == pytest.approx(third.y - second.y)
    assert third.y - first.y > 50
    assert [dot.trial.number for dot in chart.dots if dot.kind == "slower"] == [12]


@pytest.mark.parametrize(
    ("time_us", "text"),
    [
        (0.5, "0.50 µs"),
        (99.96, "100 µs"),
        (999.7, "1.00 ms"),
        (12_340, "12.3 ms"),
        (2e9, "2,000 s"),
    ],
)
def test_times_have_three_digits(time_us, text):
    assert figures.us(time_us) == text
