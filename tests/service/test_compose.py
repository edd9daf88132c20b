"""There is no container engine here: the file is validated, and its commands run as processes."""

import json
import os
import re
import shutil
import subprocess

import pytest

from tests.store.fixtures import shared_postgres
from tests.support import ROOT, SMALL, require
from tuner_service import Client

SECRETS = {"POSTGRES_PASSWORD": "p@ss/word", "TUNER_WRITE_TOKEN": "open-sesame"}


def config(variables):
    program = require(shutil.which("docker-compose"), "docker-compose")
    command = [program, "--env-file", os.devnull, "--profile", "*", "config", "--format", "json"]
    return subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)


@pytest.mark.parametrize("missing", SECRETS)
def test_there_is_no_built_in_secret(missing):
    refused = config({name: value for name, value in SECRETS.items() if name != missing})
    assert refused.returncode and missing in refused.stderr


def test_every_service_is_checked_and_none_is_root():
    services = json.loads(config(SECRETS).stdout)["services"]
    assert set(services) == {"postgres", "api", "worker-cpu", "worker-rocm", "worker-nvidia"}
    assert all(service["healthcheck"]["test"] for service in services.values())
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    assert services["postgres"]["user"] == "postgres"
    assert re.findall(r"^USER (.*)", (ROOT / "Dockerfile").read_text(), re.M) == ["10001"]


def test_its_commands_tune_a_problem(fleet):
    services = json.loads(config(SECRETS).stdout)["services"]
    fleet.environment |= services["api"]["environment"]
    fleet.environment["TUNER_DATABASE_URL"] = shared_postgres().new_database()

    def on_loopback(command):
        return [w.replace("0.0.0.0", "127.0.0.1").replace("8000", str(fleet.port)) for w in command]

    def is_healthy(name):
        check = on_loopback(services[name]["healthcheck"]["test"][1:])
        done = subprocess.run(check, env=os.environ | fleet.environment, capture_output=True)
        return done.returncode == 0

    assert not is_healthy("api")
    assert not is_healthy("worker-cpu")
    api, worker = (
        fleet.start(*on_loopback(services[n]["command"][1:])) for n in ("api", "worker-cpu")
    )
    fleet.healthy(api)
    fleet.ready(worker)
    assert is_healthy("api") and is_healthy("worker-cpu")
    with Client(fleet.url, SECRETS["TUNER_WRITE_TOKEN"]) as client:
        assert (
            client.wait(client.submit([SMALL], budget_s=4, max_trials=1).id, 120).state
            == "succeeded"
        )
