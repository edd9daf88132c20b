"""Runs `tuner` as a user does, on a database of its own."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

SUITE = Path(__file__).with_name("cpu_suite.jsonl")


def run_tuner(
    home: Path, *arguments: object, timeout_s: float | None = None
) -> subprocess.CompletedProcess[bytes]:
    """The installed one: `-P` keeps a checkout in the current folder off the path."""
    kept = {k: v for k, v in os.environ.items() if k not in ("TUNER_SERVER", "TUNER_DATABASE_URL")}
    command = [sys.executable, "-P", "-m", "tuner_service", *map(str, arguments)]
    variables = kept | {"TUNER_DATA_DIR": str(home)}
    return subprocess.run(command, capture_output=True, env=variables, timeout=timeout_s)


def tuner(home: Path, *arguments: object) -> tuple[object, float]:
    """What it printed as JSON, and the seconds that it took."""
    started = time.monotonic()
    done = run_tuner(home, *arguments, "--json")
    if done.returncode:
        raise SystemExit(done.stderr.decode())
    return json.loads(done.stdout), time.monotonic() - started


def trials_of(home: Path, job: str) -> list:
    from tuner_service.jobs.service import Service
    from tuner_service.settings import Settings
    from tuner_service.store import trials

    with Service(Settings(data_dir=home, database_url=None)).database.read() as db:
        return trials.page(db, job, 1000, None).items
