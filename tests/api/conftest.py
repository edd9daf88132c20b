import pytest
from fastapi.testclient import TestClient

from tests.store.fixtures import *  # noqa: F403
from tuner_service.api.app import create_app


@pytest.fixture
def http(service):
    with TestClient(create_app(service), base_url="http://127.0.0.1:8000") as client:
        yield client
