import pytest


@pytest.fixture(autouse=True)
def short_races(monkeypatch):
    """Beside other tests, or on an emulator, a longer race settles nothing."""
    monkeypatch.setattr("tuner_service.tuning.loop._LONGEST_RACE_S", 0)
    monkeypatch.setattr("tuner_service.tuning.loop._RACE_MAX_S", 0)
    monkeypatch.setattr("tuner_service.tuning.sweep.rounds._LONGEST_RACE_S", 0)
