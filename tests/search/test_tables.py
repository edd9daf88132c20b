import random

import pytest

from tuner_service.search import importance, nearest


@pytest.mark.parametrize(
    ("points", "knobs", "expected"),
    [
        ([{"m": 4}, {"m": 16}], {"m": 9}, 1),  # By ratio, not by difference.
        ([{"m": 0}, {"m": 1}], {"m": 1}, 1),
        ([{"m": 64}, {"m": 2}], {"m": 0}, 1),
        ([{"p": "a", "m": 8}, {"p": "b", "m": 512}], {"p": "b", "m": 8}, 1),
        ([{"m": 8, "k": 4}, {"m": 8}], {"m": 8}, 1),
        ([{"m": "auto"}, {"m": 64}], {"m": 2}, 1),
        ([{"m": 4}, {"m": 16}], {"m": 8, "unknown": "x"}, 0),  # A tie goes to the prior.
    ],
)
def test_nearest(points, knobs, expected):
    assert nearest(points, knobs) == expected


def test_importance_credits_the_cause_and_not_its_companion():
    rng = random.Random(0)
    points, times = [], []
    for i in range(300):
        m, unroll = rng.choice([1, 2, 4]), rng.choice(["on", "off"])
        companion = m if rng.random() < 0.7 else rng.choice([1, 2, 4])
        points.append({"a": companion, "fixed": 1, "m": m, "unroll": unroll, "serial": i})
        times.append(m * (1.5 if unroll == "on" else 1) * rng.uniform(1, 1.05) if i % 9 else None)
    shares = importance(points, times)
    assert list(shares)[:2] == ["m", "unroll"]
    assert shares["m"] > 0.8
    assert "fixed" not in shares
    assert sum(shares.values()) == pytest.approx(1)


@pytest.mark.parametrize("times", [[], [1, 2, 3], [None] * 20, [5.0] * 20])
def test_importance_is_empty_without_evidence(times):
    assert importance([{"m": i % 2} for i in range(len(times))], times) == {}
