import pytest
from fastapi.testclient import TestClient
from pydantic import SecretStr

from tests.store.samples import count
from tests.support import SMALL, tuner
from tuner_service.api.app import create_app
from tuner_service.api.body_size import MAX_JSON
from tuner_service.dashboard.rendering import STATIC_URL
from tuner_service.store import tables

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
BODY = {"problems": [SMALL]}
READER, WRITER = ({"Authorization": f"Bearer {token}"} for token in ("may-read", "may-write"))


@pytest.fixture
def guarded(service):
    service.settings.read_token = SecretStr("may-read")
    service.settings.write_token = SecretStr("may-write")
    return TestClient(create_app(service), base_url="http://tuner.test", follow_redirects=False)


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.test"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:9000"},
        {"Origin": "https://other.test", "Authorization": "Bearer anything"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "other.test:8000", "Origin": "http://other.test:8000"},
        {"Host": "127.0.0.1.other.test"},
    ],
)
def test_a_foreign_page_cannot_submit_or_cancel(http, service, headers):
    assert http.post("/v1/batches", json=BODY, headers=headers).status_code == 403
    assert http.post("/v1/batches/any/cancel", headers=headers).status_code == 403
    assert count(service, tables.batches) == 0


@pytest.mark.parametrize("host", ["127.0.0.1:8000", "localhost:8000", "[::1]:8000"])
def test_its_own_pages_can(http, host):
    headers = {"Host": host, "Origin": f"http://{host}"}
    assert http.post("/v1/batches", json=BODY, headers=headers).status_code == 202


def test_what_each_token_may_do(guarded):
    wrong = {"Authorization": "Bearer may-writ"}

    def statuses(method, path, body=None):
        callers = {}, wrong, READER, WRITER
        return [guarded.request(method, path, json=body, headers=h).status_code for h in callers]

    assert statuses("GET", "/healthz") == statuses("GET", f"{STATIC_URL}/base.css") == [200] * 4
    for path in "/v1/winners", "/metrics", "/jobs":
        assert statuses("GET", path) == [401, 401, 200, 200]
    assert statuses("POST", "/v1/lookup", BODY) == [401, 401, 200, 200]
    for route in "/v1/lookup", "/v1/spec":
        assert statuses("POST", route, BODY | {"tune_missing": True}) == [401, 401, 403, 200]
    assert statuses("POST", "/v1/batches", BODY) == [401, 401, 403, 202]


def test_a_browser_signs_in(guarded):
    sent_away = guarded.get("/jobs?a=1", headers={"Accept": "text/html"})
    assert sent_away.headers["Location"] == "/sign-in?next=%2Fjobs%3Fa%3D1"
    session = guarded.post("/v1/session", headers=WRITER)
    assert session.json() == {"role": "write"}
    assert "may-write" not in session.headers["Set-Cookie"]
    assert guarded.post("/v1/batches", json=BODY).status_code == 202
    foreign = {"Origin": "http://other.test"}
    assert guarded.post("/v1/batches", json=BODY, headers=foreign).status_code == 403
    copy = {"Cookie": session.headers["Set-Cookie"].partition(";")[0]}
    assert guarded.get("/jobs", headers=copy).status_code == 200
    guarded.delete("/v1/session")
    assert guarded.get("/jobs").status_code == 401
    assert guarded.get("/jobs", headers=copy).status_code == 401


def test_a_sign_in_ends_with_the_next_and_for_every_process(guarded, service):
    other = TestClient(create_app(service))
    copies = [
        {
            "Cookie": guarded.post("/v1/session", headers=token)
            .headers["Set-Cookie"]
            .partition(";")[0]
        }
        for token in (READER, WRITER)
    ]
    assert [other.get("/v1/winners", headers=copy).status_code for copy in copies] == [401, 200]
    guarded.delete("/v1/session")
    assert other.get("/v1/winners", headers=copies[1]).status_code == 401


def test_a_large_body_is_refused_with_or_without_a_length(http):
    headers = {"Content-Type": "application/json"}
    for content in b" " * (MAX_JSON + 1), iter([b" " * MAX_JSON, b" "]):
        answer = http.post("/v1/lookup", content=content, headers=headers)
        assert (answer.status_code, "16 MiB" in answer.json()["detail"]) == (413, True)


def test_it_does_not_listen_beyond_loopback_without_a_token(database_url):
    refused = tuner("serve", "--host", "0.0.0.0", "--no-worker", check=False)
    assert (refused.returncode, "TUNER_WRITE_TOKEN" in refused.stderr) == (2, True)


def test_a_flag_that_names_a_program_is_refused(database_url):
    flag = "--flag=--iree-llvmcpu-embedded-linker-path=/bin/true"
    refused = tuner("serve", "--port", 0, "--device", "local-sync", flag, check=False)
    assert (refused.returncode, "is not accepted" in refused.stderr) == (2, True)
