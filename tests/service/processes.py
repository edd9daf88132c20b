"""The service's commands as real processes on loopback, for tests and benchmarks."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import httpx
import psutil

from tests.store.postgres import free_port
from tuner_service import Client


def until(condition, what, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return value


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Fleet:
    """Whatever it has started is killed when it closes."""

    def __init__(self, folder, **environment):
        self.folder, self.port = Path(folder), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.scratch = self.folder / "scratch"
        self.scratch.mkdir(parents=True)
        self.environment = {"TMPDIR": str(self.scratch)} | environment
        self.client = Client(self.url, environment.get("TUNER_WRITE_TOKEN"))
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()
        for process in self._started:
            process.kill()
            process.wait()

    def start(self, *arguments, **environment):
        command = [sys.executable, "-m", "tuner_service", *map(str, arguments)]
        with (self.folder / f"{len(self._started)}.log").open("w") as log:
            variables = os.environ | self.environment | environment
            self._started.append(
                subprocess.Popen(command, env=variables, stdout=subprocess.DEVNULL, stderr=log)
            )
        return self._started[-1]

    def serve(self, *arguments):
        return self.healthy(self.start("serve", "--port", self.port, *arguments))

    def healthy(self, api):
        def answers():
            assert api.poll() is None, self.log(api)
            try:
                return httpx.get(f"{self.url}/healthz", trust_env=False).is_success
            except httpx.TransportError:
                return False

        until(answers, "the API")
        return api

    def worker(self, **environment):
        return self.ready(self.start("worker", "--device", "local-sync", **environment))

    def ready(self, worker):
        until(lambda: worker.poll() is not None or "worker started" in self.log(worker), "a worker")
        assert worker.poll() is None, self.log(worker)
        return worker

    def log(self, process):
        return (self.folder / f"{self._started.index(process)}.log").read_text()

    def events(self, process):
        return [json.loads(line) for line in self.log(process).splitlines()]
