import shutil
import socket
import threading
from types import SimpleNamespace

import pytest
import uvicorn
from fastapi.testclient import TestClient
from playwright.sync_api import expect, sync_playwright

from tests.service.processes import until
from tests.store.fixtures import *  # noqa: F403
from tests.support import require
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
    return create_app(service)


@pytest.fixture
def http(app):
    with TestClient(app, base_url="http://127.0.0.1:8000") as client:
        yield client


@pytest.fixture(scope="module")
def server():
    """One for many tests, each of which mounts its own application."""
    mounted = SimpleNamespace()

    async def forward(scope, receive, send):
        await mounted.app(scope, receive, send)

    running = uvicorn.Server(uvicorn.Config(forward, log_config=None, lifespan="off"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=running.run, args=([listener],))
        thread.start()
        until(lambda: running.started, "the server")
        mounted.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        yield mounted
        running.should_exit = True
        thread.join()


@pytest.fixture
def site(server, app):
    server.app = app
    return server.url


# For one module only: while Playwright runs, its event loop keeps other tests from starting one.
@pytest.fixture(scope="module")
def tab():
    path = require(shutil.which("chromium") or shutil.which("chromium-browser"), "Chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=OFFLINE.split())
        opened = browser.new_context(permissions=["clipboard-read", "clipboard-write"]).new_page()
        opened.on("dialog", lambda dialog: dialog.accept())
        yield opened


@pytest.fixture
def complaints():
    """What the browser's console shows. A test removes those that it has caused on purpose."""
    return []


@pytest.fixture
def page(tab, complaints):
    """The module's one tab, since a new one takes longer than most tests."""

    def complain(what):
        complaints.append(str(what))

    for event in "console", "pageerror":
        tab.on(event, complain)
    yield tab
    for event in "console", "pageerror":
        tab.remove_listener(event, complain)
    tab.evaluate("try { sessionStorage.clear(); localStorage.clear() } catch {}")
    tab.goto("about:blank")
    tab.unroute_all(behavior="ignoreErrors")
    tab.context.clear_cookies()
    tab.context.set_offline(False)
    tab.emulate_media(color_scheme="light")
    tab.set_viewport_size({"width": 1280, "height": 720})
    assert complaints == []
