"""Times every page of the dashboard, over HTTP, on a large store.

    python benchmarks/dashboard.py [--winners 100000] [--postgres]

The stored winners and trials are made up: only the service is measured.
"""

import argparse
import random
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from statistics import median

import httpx

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.lookup import KNOBS, TRIALS_EACH, problem, settle
from tests.service.processes import Fleet
from tests.store.postgres import Postgres
from tests.store.samples import OLDER, TARGET, trial, winner
from tuner_service.dashboard.winners import PAGE
from tuner_service.problem.parse import parse_problem
from tuner_service.store import batches, problems, tables, targets, trials, winners
from tuner_service.store.database import Database

LIMIT_MS = 300
LONG_SEARCH = 5000
TARGETS = TARGET, OLDER, replace(TARGET, arch="gfx90a")
# As wide as a real config, since the width of a row decides what a scan costs.
CONFIG = {f"tiles_{number}": [1, 32, 12, 1, 0, 0, 0] for number in range(10)}


def add_batch(db, target, numbers):
    convs, rows, jobs = [], [], []
    for number in numbers:
        kind = {"direction": random.choice(["fwd", "fwd", "dgrad", "wgrad"])}
        kind |= {"dtype": random.choice(["f16", "f32", "bf16"]), "name": f"/layer{number}/Conv"}
        conv, won = parse_problem(problem(number) | kind), winner(1 + random.lognormvariate(0, 1))
        row = winners.row_of(conv, target, won, time.time())
        row["detail"] |= {"config": CONFIG, "default_config": CONFIG, "knobs": KNOBS}
        job = {name: row[name] for name in ("id", "target_id", "problem_key", "created_at")}
        job |= {"kind": "tune", "state": "succeeded", "priority": 0, "winner_id": won.id}
        jobs.append(job | {"options": {"budget_s": 60}, "trials": TRIALS_EACH})
        convs.append(conv)
        rows.append(row)
    problems.save(db, convs)
    db.execute(tables.jobs.insert(), jobs)
    db.execute(tables.winners.insert(), rows)
    batch_id = batches.create(db, target.id, "tune", 0)
    places = [
        {"position": n, "job_id": job["id"], "count": 1 + n % 4} for n, job in enumerate(jobs)
    ]
    db.execute(tables.batch_jobs.insert().values(batch_id=batch_id), places)
    return batch_id, jobs[0]


def add_trials(db, long_job):
    """Those of one long search, and copies of its first few for every other job."""
    rows = []
    for number in range(1, LONG_SEARCH + 1):
        knobs = {name: 2 ** random.randrange(6) for name in KNOBS}
        failed = {"status": "compile_error", "timing": None, "message": f"error: {number} bytes"}
        made = trial(random.uniform(50, 500), knobs=knobs, **failed if number % 10 == 0 else {})
        rows.append(trials.row_of(made, long_job, number, number))
    db.execute(tables.trials.insert(), rows)
    same = [f'"{column.name}"' for column in tables.trials.c if column.name not in ("id", "job_id")]
    db.exec_driver_sql(f"""
        INSERT INTO trials (id, job_id, {", ".join(same)})
        SELECT jobs.id || t.number, jobs.id, {", ".join(f"t.{name}" for name in same)}
        FROM jobs CROSS JOIN trials AS t
        WHERE t.job_id = '{long_job}' AND t.number <= {TRIALS_EACH} AND jobs.id <> '{long_job}'
        ORDER BY jobs.id""")


def fill(database, size):
    """In ten batches, which at full size are as large as a batch can be."""
    for tenth in range(10):
        with database.write() as db:
            targets.save(db, target := TARGETS[tenth % 3])
            batch, job = add_batch(db, target, range(tenth * size // 10, (tenth + 1) * size // 10))
    with database.write() as db:
        add_trials(db, job["id"])
    if not database.is_sqlite:
        settle(database)
    database.close()
    return batch, job


def pages(size, batch, job):
    narrow = f"target={TARGET.id}&direction=wgrad&dtype=bf16&stale=false"
    middle = 3 + size // (2 * PAGE)  # The slowest: a page is counted from the nearer end.
    return {
        "overview": "/",
        "winners": "/winners",
        "winners, middle page": f"/winners?sort=saved&page={middle}",
        "winners of a target, a deep page": f"/winners?target={TARGET.id}&page={middle // 3}",
        "winners, four filters": f"/winners?{narrow}&sort=newest",
        "winners of a type": "/winners?dtype=bf16",
        "winners, stale": "/winners?stale=true",
        "winners, search that finds one": "/winners?search=layer7/",
        "winners, search that finds all, middle page": f"/winners?search=k3x3+nchw&page={middle}",
        "winners, search for a type and a size": "/winners?search=f16+3x3",
        "winners of an older generator": "/winners?flag=outdated",
        "problem": f"/problems/{job['problem_key']}",
        f"job of {LONG_SEARCH:,} trials": f"/jobs/{job['id']}",
        "the same, filtered and sorted": f"/jobs/{job['id']}?knob.knob_1=4&sort=knob.knob_2",
        f"batch of {size // 10:,} layers": f"/batches/{batch}",
        "batches": "/batches",
        "jobs": "/jobs",
        "jobs of a target, by state": f"/jobs?state=succeeded&target={TARGET.id}",
        "submit": "/submit",
    }


def milliseconds(http, path):
    began = time.perf_counter()
    http.get(path).raise_for_status()
    return 1000 * (time.perf_counter() - began)


def report(url, paths):
    print(f"{'ms':46}{'median':>7}{'slowest':>9}  median under {LIMIT_MS}")
    with httpx.Client(base_url=url, trust_env=False, timeout=60) as http:
        for name, path in paths.items():
            times = [milliseconds(http, path) for _ in range(7)]
            verdict = "met" if median(times) < LIMIT_MS else "MISSED"
            print(f"{name:46}{median(times):7.0f}{max(times):9.0f}  {verdict}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--winners", type=int, default=100_000, help="at least 10")
    parser.add_argument("--postgres", action="store_true", help="instead of SQLite")
    given = parser.parse_args()
    random.seed(0)
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        server = given.postgres and stack.enter_context(Postgres())
        url = server.new_database() if server else f"sqlite:///{folder}/tuner.db"
        batch, job = fill(Database(url), given.winners)
        fleet = stack.enter_context(Fleet(folder, TUNER_DATABASE_URL=url))
        fleet.serve("--no-worker")
        stored = (given.winners - 1) * TRIALS_EACH + LONG_SEARCH
        print(f"{url.partition(':')[0]}: {given.winners:,} winners, {stored:,} trials")
        report(fleet.url, pages(given.winners, batch, job))


if __name__ == "__main__":
    main()
