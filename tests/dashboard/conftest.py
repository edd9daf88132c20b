import shutil
import socket
import threading

import pytest
import uvicorn
from fastapi.testclient import TestClient
from playwright.sync_api import expect, sync_playwright

from tests.service.processes import until
from tests.store.fixtures import *  # noqa: F403
from tests.support import require
from tuner_service import dashboard
from tuner_service.api.app import create_app

OFFLINE = "--disable-gpu --disable-quic --no-first-run --disable-background-networking"
OFFLINE += " --disable-component-update --disable-sync"
expect.set_options(timeout=30_000)


@pytest.fixture
def tokens(monkeypatch):
    monkeypatch.setenv("TUNER_READ_TOKEN", "reader")
    monkeypatch.setenv("TUNER_WRITE_TOKEN", "writer")


@pytest.fixture
def app(service):
    return create_app(service, **dashboard.parts())


@pytest.fixture
def http(app):
    with TestClient(app, base_url="http://127.0.0.1:8000") as client:
        yield client


@pytest.fixture
def site(app):
    """The URL of the application, served by a thread."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        until(lambda: server.started, "the server")
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        thread.join()


# For one module only: while Playwright runs, its event loop keeps other tests from starting one.
@pytest.fixture(scope="module")
def browser():
    path = require(shutil.which("chromium") or shutil.which("chromium-browser"), "Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE.split())


@pytest.fixture
def complaints():
    """What the browser's console shows. A test removes those that it has caused on purpose."""
    return []


@pytest.fixture
def page(browser, complaints):
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        opened = context.new_page()
        opened.on("console", lambda message: complaints.append(message.text))
        opened.on("pageerror", lambda error: complaints.append(str(error)))
        opened.on("dialog", lambda dialog: dialog.accept())
        yield opened
        assert complaints == []
