import os
import sys

import pytest

from tests.service.processes import Fleet
from tests.store.fixtures import *  # noqa: F403


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}")
    with Fleet(tmp_path / "fleet") as started:
        yield started
