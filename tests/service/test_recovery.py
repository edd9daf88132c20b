import signal

import httpx
import psutil
import pytest

from tests.service.processes import is_gone, until
from tests.store.postgres import Postgres, binaries
from tests.support import SMALL, require
from tuner_service.jobs.service import Service
from tuner_service.schemas.requests import BatchRequest
from tuner_service.settings import Settings

# Random search does not stop early, so this runs until it is stopped.
ENDLESS = {"budget_s": 600, "strategy": "random"}


def more_trials(source, job):
    before = source.job(job.id).progress.trials
    until(lambda: source.job(job.id).progress.trials > max(before, 1), "a trial")
    return source.job(job.id)


@pytest.mark.thorough(keep=1)
def test_a_job_outlives_its_workers(fleet, database_url):
    service = Service(Settings())
    first = fleet.worker()
    job = service.submit(BatchRequest(problems=[SMALL], **ENDLESS)).jobs[0]
    before = more_trials(service, job)
    children = psutil.Process(first.pid).children(recursive=True)
    second = fleet.worker()
    first.kill()
    until(lambda: children and all(map(is_gone, children)), "its children to end")
    until(lambda: service.job(job.id).worker not in (None, before.worker), "the next worker")
    after = more_trials(service, job)
    assert (after.deaths, after.progress.spent_s > before.progress.spent_s) == (1, True)

    second.terminate()
    assert second.wait() == 0
    assert (service.job(job.id).state, service.job(job.id).deaths) == ("queued", 1)
    assert service.job(job.id).waiting_for_worker
    assert not list(fleet.scratch.glob("tuner-*"))
    assert {e["job_id"] for e in fleet.events(second) if e["event"] == "trial"} == {job.id}
    service.database.close()


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_priorities_and_cancelling_a_running_job(fleet, database_url):
    service = Service(Settings())
    worker = fleet.worker()

    def submit(size, **fields):
        return service.submit(BatchRequest(problems=[SMALL | {"batch": size}], **fields)).jobs[0]

    running = submit(1, **ENDLESS)
    kept = more_trials(service, running).progress.trials
    low, high, raised = (
        submit(size, priority=p, **ENDLESS) for size, p in ((2, 0), (3, 5), (4, -5))
    )
    submit(4, priority=9)
    for job, following in (running, raised), (raised, high), (high, low):
        service.cancel_job(job.id)
        until(lambda: service.job(following.id).state == "running", "the next job")  # noqa: B023
    started = [e["job_id"] for e in fleet.events(worker) if e["event"] == "job started"]
    assert started[:3] == [running.id, raised.id, high.id]
    assert service.job(running.id).state == "cancelled"
    assert service.job(running.id).progress.trials >= kept
    service.database.close()


@pytest.fixture
def own_postgres(fleet):
    require(binaries(), "PostgreSQL")
    with Postgres() as server:
        fleet.environment |= {"TUNER_DATABASE_URL": server.new_database(), "TUNER_LEASE_S": "4"}
        yield server


def test_a_database_restart_and_a_frozen_host(fleet, own_postgres):
    fleet.serve("--no-worker")
    first = fleet.worker()
    job = fleet.client.submit([SMALL], **ENDLESS).jobs[0]
    before = more_trials(fleet.client, job)
    seen = {trial.id for trial in fleet.client.trials(job.id)}

    own_postgres.crash()
    assert httpx.get(f"{fleet.url}/healthz", trust_env=False).status_code == 503
    second = fleet.start("status", TUNER_SERVER=fleet.url)
    assert (second.wait(), "database" in fleet.log(second)) == (1, True)
    own_postgres.start()
    after = more_trials(fleet.client, job)
    assert (after.worker, after.deaths) == (before.worker, 0)

    fleet.worker(TUNER_LOCK_DIR=str(fleet.folder / "another host"))
    first.send_signal(signal.SIGSTOP)
    until(lambda: fleet.client.job(job.id).worker not in (None, before.worker), "the lease to end")
    first.send_signal(signal.SIGCONT)
    until(lambda: "job stopped" in fleet.log(first), "the first worker to give the job up")
    assert more_trials(fleet.client, job).deaths == 1
    assert seen < {trial.id for trial in fleet.client.trials(job.id)}
    until(lambda: sum(w.alive for w in fleet.client.workers()) == 2, "both workers")
