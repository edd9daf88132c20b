import gzip
import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from tests.store.fixtures import database_url  # noqa: F401
from tuner_service.jobs.service import Service
from tuner_service.settings import Settings


@pytest.fixture
def released(database_url):  # noqa: F811
    """The service on the database that the release left."""
    kind, _, path = database_url.partition("://")
    dump = gzip.decompress(Path(__file__).with_name(f"{kind}.sql.gz").read_bytes()).decode()
    if kind == "sqlite":
        with closing(sqlite3.connect(path[1:])) as db:
            db.execute("PRAGMA journal_mode = WAL")
            db.executescript(dump)
    else:
        with psycopg.connect(database_url) as db:
            db.execute(dump)
    service = Service(Settings())
    yield service
    service.database.close()
