from tuner_service.jobs.reading import read_batch
from tuner_service.schemas.requests import BatchRequest
from tuner_service.search import STRATEGIES, Strategy, strategy_named


class Backwards(Strategy):
    def _choose(self):
        return int(self._free.nonzero()[0][-1])


def test_a_strategy_is_one_class_and_one_registry_line(monkeypatch):
    monkeypatch.setitem(STRATEGIES, "backwards", Backwards)
    (ask,) = read_batch(BatchRequest(text="conv -n 1", strategy="backwards")).asks
    strategy = strategy_named(ask.options.strategy)([{"tile": 1}, {"tile": 2}, {"tile": 4}])
    assert [strategy.ask() for _ in range(4)] == [2, 1, 0, None]
