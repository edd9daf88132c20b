"""Real workers on PostgreSQL, killed at random: nothing may be lost or stored twice.

    python benchmarks/fleet.py [--jobs 60] [--worker-kills 10] [--api-kills 2] [--restarts 1]

Each worker has device locks of its own, as if on its own host, so kernel times mean nothing here.
"""

import argparse
import json
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.service.processes import Fleet, until
from tests.store.postgres import Postgres
from tests.support import SMALL
from tuner_service.records import DEFAULT
from tuner_service.schemas.errors import Unavailable
from tuner_service.schemas.jobs import LIVE
from tuner_service.store.database import Database

WORKERS = 2


class Run:
    def __init__(self, fleet, server, jobs):
        self.fleet, self.server, self.client = fleet, server, fleet.client
        self.api = fleet.serve("--no-worker")
        self.workers = [fleet.ready(self._worker(slot)) for slot in range(WORKERS)]
        self.killed, self.takeovers_s = [], []
        problems = [SMALL | {"out_channels": 4 + number} for number in range(jobs)]
        self.batch = self.client.submit(problems, budget_s=30, max_trials=2)

    def _worker(self, slot):
        locks = str(self.fleet.folder / f"host-{slot}")
        return self.fleet.start("worker", "--device", "local-sync", TUNER_LOCK_DIR=locks)

    def ended(self):
        with suppress(Unavailable):
            counts = self.client.batch(self.batch.id, only="running").progress
            return counts.total - counts.queued - counts.running
        return 0

    def kill_worker(self):
        """One that is in the middle of a job."""
        pids = [worker.pid for worker in self.workers]

        def busy():
            time.sleep(random.uniform(0, 1))
            return [w for w in self.client.workers() if w.job and w.pid in pids]

        victim = random.choice(until(busy, "a busy worker"))
        slot, began = pids.index(victim.pid), time.monotonic()
        self.workers[slot].kill()
        self.killed.append(self.workers[slot])
        self.workers[slot] = self._worker(slot)

        def moved_on():
            job = self.client.job(victim.job)
            return job.state not in LIVE or job.worker not in (None, victim.id)

        until(moved_on, "another worker")
        self.takeovers_s.append(time.monotonic() - began)

    def kill_api(self):
        self.api.kill()
        self.api.wait()
        self.api = self.fleet.serve("--no-worker")

    def restart_database(self):
        # A worker that starts without a database says so and exits.
        for worker in self.workers:
            self.fleet.ready(worker)
        self.server.crash()
        time.sleep(3)
        self.server.start()


def audit(run, url):
    """A worker logs each trial and winner once it is committed."""
    events = [e for w in (*run.killed, *run.workers) for e in run.fleet.events(w)]
    with Database(url).read() as db:
        trials = db.exec_driver_sql("SELECT id, job_id, knobs FROM trials").all()
        winners = db.exec_driver_sql("SELECT id, job_id FROM winners").all()
    jobs = run.client.batch(run.batch.id).jobs
    # Each attempt at a job measures the default anew.
    tried = Counter((t.job_id, json.dumps(t.knobs)) for t in trials if t.knobs != DEFAULT.knobs)
    committed = {name: {e[name] for e in events if name in e} for name in ("trial_id", "winner_id")}
    committed["winner_id"] |= {job.result.id for job in jobs if job.result}
    print(f"{len(trials)} trials, {len(winners)} winners; {Counter(job.state for job in jobs)}")
    return {
        "jobs that did not end": sum(job.state in LIVE for job in jobs),
        "jobs without a winner": sum(not job.result for job in jobs),
        "trials lost": len(committed["trial_id"] - {trial.id for trial in trials}),
        "winners lost": len(committed["winner_id"] - {winner.id for winner in winners}),
        "trials stored twice": tried.total() - len(tried),
        "winners stored twice": len(winners) - len({winner.job_id for winner in winners}),
        "scratch folders left": len(list(run.fleet.scratch.glob("tuner-*"))),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"jobs": 60, "worker-kills": 10, "api-kills": 2, "restarts": 1}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    given = parser.parse_args()
    random.seed(0)
    faults = [Run.kill_worker] * given.worker_kills + [Run.kill_api] * given.api_kills
    faults += [Run.restart_database] * given.restarts
    random.shuffle(faults)
    with tempfile.TemporaryDirectory() as folder, Postgres(durable=True) as server:
        url, began = server.new_database(), time.monotonic()
        with Fleet(folder, TUNER_DATABASE_URL=url) as fleet:
            run = Run(fleet, server, given.jobs)
            for number, fault in enumerate(faults):
                due = 0.7 * given.jobs * number / len(faults)
                until(lambda due=due: time.sleep(0.3) or run.ended() >= due, "jobs to end")
                print(f"{time.monotonic() - began:5.0f} s  {fault.__name__}", flush=True)
                fault(run)
            with suppress(TimeoutError):
                run.client.wait(run.batch.id, 600)
            findings = audit(run, url)
    slowest = max(run.takeovers_s, default=0)
    for name, count in findings.items():
        print(f"{name:24}{count:6}  target 0")
    print(f"{'slowest takeover (s)':24}{slowest:6.1f}  target under 30")
    print(f"{'whole run (s)':24}{time.monotonic() - began:6.0f}")
    sys.exit(any(findings.values()) or slowest >= 30)


if __name__ == "__main__":
    main()
