import pytest

from tests.released.files import restore
from tests.store.fixtures import database_url  # noqa: F401
from tuner_service.jobs.service import Service
from tuner_service.settings import Settings


@pytest.fixture
def released(database_url):  # noqa: F811
    """The service on the database that the release left."""
    restore(database_url)
    service = Service(Settings())
    yield service
    service.database.close()
