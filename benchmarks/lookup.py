"""Lookups against a large PostgreSQL store, beside one a tenth of its size.

    python benchmarks/lookup.py [--winners 100000] [--seconds 20]

The stored winners and trials are made up: only the service is measured.
"""

import argparse
import gc
import http.client
import json
import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from threading import local

import psutil

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.service.processes import Fleet
from tests.store.postgres import Postgres
from tests.store.samples import TARGET, winner
from tuner_service.problem.parse import parse_problem
from tuner_service.store import problems, targets, winners
from tuner_service.store.database import Database

RATE = 200
TRIALS_EACH = 10
KNOBS = {f"knob_{number}": number for number in range(12)}


def problem(number):
    sizes = {"in_channels": 1 + number % 500, "out_channels": 1 + number // 500, "input_size": 28}
    return sizes | {"kernel_size": 3, "padding": 1, "dtype": "f16"}


def fill(database, start, stop):
    for first in range(start, stop, 5000):
        convs = [parse_problem(problem(n)) for n in range(first, min(first + 5000, stop))]
        won = [winner(1 + random.random(), conv.key, **KNOBS) for conv in convs]
        rows = [winners.row_of(c, TARGET, w, time.time()) for c, w in zip(convs, won, strict=True)]
        with database.write() as db:
            targets.save(db, TARGET)
            problems.save(db, convs)
            winners.insert(db, list(zip(rows, won, strict=True)))
    with database.write() as db:
        db.exec_driver_sql(f"""
            WITH new AS (
                INSERT INTO jobs (id, target_id, problem_key, kind, state, priority, options,
                    on_queue, cached, deaths, trials, spent_s, winner_id, created_at, finished_at)
                SELECT id, target_id, problem_key, 'tune', 'succeeded', 0, '{{"budget_s": 60}}',
                    true, false, 0, {TRIALS_EACH}, 60, id, created_at, created_at
                FROM winners WHERE NOT EXISTS (SELECT FROM jobs WHERE jobs.id = winners.id)
                RETURNING id)
            INSERT INTO trials (id, job_id, number, status, knobs, median_us, spread_us, samples,
                message, compile_s, run_s, "binary", resources, elapsed_s)
            SELECT id || n, id, n, 'measured', '{json.dumps(KNOBS)}', 100, 1, 9,
                '', 1, 1, '', '{{}}', n
            FROM new, generate_series(1, {TRIALS_EACH}) AS n""")
    settle(database)


def settle(database):
    """What PostgreSQL does by itself in the minutes after a bulk load."""
    with database.read() as db:
        db.exec_driver_sql("VACUUM ANALYZE")
        db.exec_driver_sql("CHECKPOINT")


class Caller(local):
    """One connection for each thread, and a client that costs next to nothing."""

    def __init__(self, port):
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)

    def post(self, path, body):
        self._connection.request("POST", path, body, {"Content-Type": "application/json"})
        response = self._connection.getresponse()
        data = response.read()
        assert response.status < 300, data
        return data

    def lookup(self, numbers, due=None):
        """Milliseconds since the request was due, so that a stall counts against all behind it."""
        body = json.dumps({"problems": [problem(number) for number in numbers]})
        due = due or time.perf_counter()
        data = self.post("/v1/lookup", body)
        taken = time.perf_counter() - due
        assert data.count(b'"match":"exact"') == len(numbers)
        return taken * 1000


def single_lookups(caller, size, seconds):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(caller.lookup, [[random.randrange(size)] for _ in range(200)]))
        began, pending = time.perf_counter(), []
        for number in range(int(RATE * seconds)):
            due = began + number / RATE
            time.sleep(max(0, due - time.perf_counter()))
            pending.append(pool.submit(caller.lookup, [random.randrange(size)], due))
    return sorted(each.result() for each in pending)


def measure(fleet, size, seconds):
    api = psutil.Process((process := fleet.serve("--no-worker")).pid)
    caller, cpu_s = Caller(fleet.port), sum(api.cpu_times()[:2])
    gc.collect()
    gc.freeze()  # Or this process's own collections would count against the service.
    times = single_lookups(caller, size, seconds)
    cpu_s = sum(api.cpu_times()[:2]) - cpu_s
    many = [caller.lookup(random.sample(range(size), 500)) for _ in range(11)]
    new = json.dumps({"problems": [problem(n) | {"batch": size} for n in range(5000)]})
    began = time.perf_counter()
    accepted = caller.post("/v1/batches", new)
    accepting_s = time.perf_counter() - began
    assert json.loads(accepted)["progress"]["queued"] == 5000
    status = Path(f"/proc/{api.pid}/status").read_text()
    process.terminate()
    process.wait()
    return {
        ("one lookup, median (ms)", None): median(times),
        (f"one lookup at {RATE}/s, p99 (ms)", 20): times[int(0.99 * len(times))],
        ("one lookup, API's CPU time (ms)", None): 1000 * cpu_s / (len(times) + 200),
        ("500 problems, median (ms)", 250): median(many),
        ("500 problems, slowest (ms)", 250): max(many),
        ("accepting 5,000 problems (s)", 15): accepting_s,
        ("API's peak memory (MB)", 300): int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--winners", type=int, default=100_000, help="at least 5000")
    parser.add_argument("--seconds", type=float, default=20)
    given = parser.parse_args()
    random.seed(0)
    sizes, columns = (given.winners // 10, given.winners), []
    with tempfile.TemporaryDirectory() as folder, Postgres(durable=True) as server:
        url = server.new_database()
        with Fleet(folder, TUNER_DATABASE_URL=url) as fleet:
            for start, size in zip((0, sizes[0]), sizes, strict=True):
                fill(Database(url), start, size)
                columns.append(measure(fleet, size, given.seconds))
    print(f"{'winners':34}{sizes[0]:>10,}{sizes[1]:>11,}  ratio  target")
    print(f"{'trials':34}{sizes[0] * TRIALS_EACH:>10,}{sizes[1] * TRIALS_EACH:>11,}")
    for (name, limit), small in columns[0].items():
        large = columns[1][name, limit]
        verdict = f"under {limit}: {'met' if large < limit else 'MISSED'}" if limit else ""
        print(f"{name:34}{small:10.1f}{large:11.1f}{large / small:7.2f}  {verdict}")


if __name__ == "__main__":
    main()
