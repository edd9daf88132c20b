from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.store.samples import OLDER, TARGET, count, store_winner, submit, winner
from tests.support import SMALL, conv
from tuner_service.problem import Conv
from tuner_service.schemas.errors import BadInput, Conflict, QueueFull
from tuner_service.schemas.requests import BatchRequest, LookupRequest, RevalidationRequest
from tuner_service.store import sql, tables, transitions, winners


def end(service, job, state="succeeded", won=None, **outcome):
    with service.database.write() as db:
        transitions.claim(db, job.id, "worker")
        transitions.end(db, job.id, "worker", state, **outcome)
        if won:
            row = winners.row_of(Conv.from_json(job.problem), TARGET, won, sql.now(db))
            winners.merge(db, [(row, won)])


def test_jobs_wait_visibly_without_a_worker(service):
    batch = submit(service, 1, 2, 1)
    assert (batch.state, batch.waiting_for_worker) == ("queued", True)
    assert [(job.count, job.waiting_for_worker) for job in batch.jobs] == [(2, True), (1, True)]


def test_clients_that_ask_at_once_share_one_job(service):
    service.queue.prepare()
    with ThreadPoolExecutor(8) as pool:
        batches = list(pool.map(lambda n: submit(service, *(1, 2)[:: 1 - n % 2 * 2]), range(8)))
    assert len({job.id for batch in batches for job in batch.jobs}) == 2
    assert count(service, tables.batches) == 8


def test_a_shared_job_gets_the_larger_budget_and_priority(service):
    first = submit(service, budget_s=5, max_trials=2, priority=3).jobs[0]
    submit(service, budget_s=50)
    job = submit(service, budget_s=1, priority=7).jobs[0]
    assert (job.id, job.priority) == (first.id, 7)
    assert (job.options.budget_s, job.options.max_trials) == (50, None)


def test_an_idempotency_key_makes_one_batch(service):
    service.queue.prepare()
    request = BatchRequest(problems=[SMALL])
    with ThreadPoolExecutor(4) as pool:
        assert len({b.id for b in pool.map(lambda _: service.submit(request, "k"), range(4))}) == 1
    with pytest.raises(Conflict, match="different request"):
        service.submit(BatchRequest(problems=[SMALL], budget_s=3), "k")


def test_what_counts_as_asking_for_more(service):
    wgrad = [SMALL | {"direction": "wgrad"}]
    end(
        service,
        submit(service, problems=wgrad, budget_s=20).jobs[0],
        won=winner(split_k=4),
        spent_s=8,
    )

    def is_answered(**fields):
        batch = submit(service, problems=wgrad, **fields)
        service.cancel_batch(batch.id)
        assert batch.jobs[0].cached == (batch.state == "succeeded") == bool(batch.jobs[0].result)
        return batch.jobs[0].cached

    enough = (
        {},
        {"budget_s": 20},
        {"budget_s": 5},
        {"split_k": 4},
        {"budget_s": 99, "retune": False},
    )
    assert all(is_answered(**fields) for fields in enough)
    assert not any(is_answered(**f) for f in ({"budget_s": 21}, {"retune": True}, {"split_k": 2}))


def test_a_stale_winner_is_no_answer(service):
    store_winner(service, conv(), target=OLDER)
    assert submit(service).state == "queued"


def test_cancelling_spares_the_jobs_of_other_batches(service):
    mine, theirs = submit(service, 1, 2), submit(service, 2)
    cancelled = service.cancel_batch(mine.id)
    assert cancelled.state == "cancelled"
    assert [job.state for job in cancelled.jobs] == ["cancelled", "queued"]
    assert service.batch(theirs.id).state == "queued"
    assert service.cancel_batch(theirs.id).jobs[0].state == "cancelled"


def test_cancelling_what_has_ended_changes_nothing(service):
    batch = submit(service)
    end(service, batch.jobs[0], won=winner())
    assert service.cancel_batch(batch.id).state == "succeeded"
    assert service.cancel_job(batch.jobs[0].id).state == "succeeded"


def test_retry_replaces_only_the_failed_jobs(service):
    batch = submit(service, 1, 2, 3, budget_s=7)
    end(service, batch.jobs[0], won=winner())
    end(service, batch.jobs[1], "failed", error="no memory")
    service.cancel_job(batch.jobs[2].id)
    assert service.batch(batch.id).state == "failed"
    again = service.retry(batch.id)
    assert [job.state for job in again.jobs] == ["succeeded", "queued", "cancelled"]
    assert again.jobs[1].options.budget_s == 7
    assert service.job(batch.jobs[1].id).error == "no memory"
    assert service.retry(batch.id, cancelled=True).progress.queued == 2


def test_a_full_queue_takes_nothing_new(service):
    service.settings.max_queued = 3
    submit(service, 1, 2)
    with pytest.raises(QueueFull, match="limit of 3"):
        submit(service, 3, 4)
    assert count(service, tables.jobs) == 2
    assert submit(service, 1, 2, 3).progress.queued == 3


def test_bad_problems_are_all_named_and_nothing_is_stored(service):
    listed = [SMALL | {"groups": 3}, SMALL, 7]
    with pytest.raises(BadInput, match=r"problems\[0\]: groups.*problems\[2\]"):
        submit(service, problems=listed)
    assert count(service, tables.problems) == 0
    batch = submit(service, problems=listed, skip_invalid=True)
    assert (len(batch.jobs), len(batch.skipped)) == (1, 2)


def test_a_lookup_queues_its_misses(service):
    store_winner(service, conv(batch=1))
    store_winner(service, conv(batch=2), target=OLDER)
    listed = [SMALL | {"batch": size} for size in (1, 2, 3, 3)]
    found = service.lookup(LookupRequest(problems=listed, target=TARGET.id, tune_missing=True))
    assert [result.match for result in found.results] == ["exact", "stale", "none", "none"]
    second, third = service.batch(found.batch).jobs
    assert [result.job for result in found.results] == [None, second.id, third.id, third.id]


def test_the_scope_of_a_revalidation(service):
    store_winner(service, conv(batch=1))
    store_winner(service, conv(batch=1), target=OLDER)
    store_winner(service, conv(batch=2), target=OLDER)
    store_winner(service, conv(batch=3), created_at=1.0)
    store_winner(service, conv(batch=3), created_at=2.0)

    def sizes(scope):
        batch = service.revalidate(RevalidationRequest(target=TARGET.id, scope=scope))
        return sorted(job.problem["batch"] for job in batch.jobs)

    assert (sizes("stale"), sizes("all")) == ([2, 3], [1, 2, 3])
