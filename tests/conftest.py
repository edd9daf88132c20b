import pytest

from tests.emulator.fixtures import emulated  # noqa: F401


@pytest.fixture(autouse=True)
def own_data_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNER_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.setenv("TUNER_DATABASE_URL", f"sqlite:///{tmp_path / 'tuner.db'}")
    monkeypatch.setenv("TUNER_LOCK_DIR", str(tmp_path / "locks"))
    monkeypatch.delenv("TUNER_SERVER", raising=False)
