"""Lookups while many clients watch the events of one large batch, beside lookups while none does.

    python benchmarks/watchers.py [--watchers 100] [--jobs 10000] [--seconds 10]

No job runs: one is cancelled twice a second, so that every poll has news.
"""

import argparse
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import httpx

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.service.processes import Fleet, until
from tests.store.postgres import Postgres
from tests.support import SMALL


def watch(http, batch, connected):
    """How many events it got, up to the batch's end."""
    with http.stream("GET", f"/v1/batches/{batch.id}/events") as stream:
        connected.append(True)
        return sum(line.startswith("event:") for line in stream.iter_lines())


def lookups(client, jobs, seconds):
    times, end = [], time.monotonic() + seconds
    while time.monotonic() < end:
        if len(times) % 5 == 0:
            client.cancel_job(next(jobs).id)
        began = time.perf_counter()
        client.lookup([SMALL], nearest=False)
        times.append(1000 * (time.perf_counter() - began))
        time.sleep(0.1)
    return times


def measure(fleet, given):
    fleet.serve("--no-worker")
    problems = [SMALL | {"batch": 1 + number} for number in range(given.jobs)]
    batch = fleet.client.submit(problems, target="gfx942")
    jobs, connected = iter(batch.jobs), []
    alone = lookups(fleet.client, jobs, given.seconds)
    limits = httpx.Limits(max_connections=None)
    http = httpx.Client(base_url=fleet.url, timeout=60, limits=limits, trust_env=False)
    with http, ThreadPoolExecutor(given.watchers) as pool:
        watching = [pool.submit(watch, http, batch, connected) for _ in range(given.watchers)]
        try:
            until(lambda: len(connected) == given.watchers, "the watchers")
            watched = lookups(fleet.client, jobs, given.seconds)
        finally:
            fleet.client.cancel_batch(batch.id)
        return alone, watched, min(each.result() for each in watching)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--watchers", type=int, default=100)
    parser.add_argument("--jobs", type=int, default=10_000)
    parser.add_argument("--seconds", type=float, default=10)
    given = parser.parse_args()
    print(f"{'a lookup (ms)':22}{'alone':>8}{'watched':>9}{'ratio':>7}")
    with tempfile.TemporaryDirectory() as folder, Postgres() as server:
        urls = {"SQLite": f"sqlite:///{folder}/tuner.db", "PostgreSQL": server.new_database()}
        for name, url in urls.items():
            with Fleet(Path(folder, name), TUNER_DATABASE_URL=url) as fleet:
                alone, watched, events = measure(fleet, given)
            for label, summary in ("median", median), ("slowest", max):
                a, b = summary(alone), summary(watched)
                print(f"{f'{name}, {label}':22}{a:8.1f}{b:9.1f}{b / a:7.2f}")
            verdict = "met" if max(watched) < 1000 else "MISSED"
            print(f"  under 1 s: {verdict}; each watcher got at least {events} events")


if __name__ == "__main__":
    main()
