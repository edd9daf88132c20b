"""Fixtures for every test that needs a database. Each runs on SQLite and on PostgreSQL."""

import atexit
import os
from functools import cache

import pytest

from tests.store.postgres import Postgres, binaries
from tests.store.samples import TARGET
from tests.support import require
from tuner_service.jobs.service import Service
from tuner_service.settings import Settings
from tuner_service.store import targets

__all__ = ["database_url", "own_locks", "service"]


@cache
def shared_postgres():
    require(binaries(), "PostgreSQL")
    server = Postgres()
    atexit.register(server.close)
    return server


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, monkeypatch):
    if request.param == "postgresql":
        monkeypatch.setenv("TUNER_DATABASE_URL", shared_postgres().new_database())
    return os.environ["TUNER_DATABASE_URL"]


@pytest.fixture
def service(database_url):
    """It knows one target, which has no worker."""
    opened = Service(Settings())
    with opened.database.write() as db:
        targets.save(db, TARGET)
    yield opened
    opened.database.close()


@pytest.fixture(autouse=True)
def own_locks(tmp_path, monkeypatch):
    """So that a test does not wait for the CPU behind another one."""
    monkeypatch.setenv("TUNER_LOCK_DIR", str(tmp_path / "locks"))
