from fastapi import APIRouter

from tuner_service.schemas.base import Page
from tuner_service.schemas.jobs import JobView, State, TrialView
from tuner_service.store import batches, jobs, targets, trials

from .parameters import Cursor, Limit, TargetQuery, TheService

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])


@router.get("")
def list_jobs(
    service: TheService,
    batch: str | None = None,
    target: TargetQuery = None,
    key: str | None = None,
    state: State | None = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Page[JobView]:
    """In a batch's order, or else the newest first."""
    with service.database.read() as db:
        return jobs.page(
            db,
            batch_id=batch and batches.row(db, batch).id,
            target_id=target and targets.resolve(db, target).id,
            key=key,
            state=state,
            limit=limit,
            cursor=cursor,
        )


@router.get("/{id}")
def get_job(id: str, service: TheService) -> JobView:
    return service.job(id)


@router.get("/{id}/trials")
def list_trials(
    id: str, service: TheService, limit: Limit = 100, cursor: Cursor = None
) -> Page[TrialView]:
    """In the order that they ended, visible while the job runs."""
    with service.database.read() as db:
        return trials.page(db, jobs.get(db, id).id, limit, cursor)


@router.post("/{id}/cancel")
def cancel_job(id: str, service: TheService) -> JobView:
    """For every batch that shares it. Its trials are kept."""
    return service.cancel_job(id)
