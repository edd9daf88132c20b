"""The first page, and the lists of batches and jobs behind it."""

from typing import Any

from fastapi import APIRouter, Request, Response

from tuner_service.schemas.jobs import LIVE, State
from tuner_service.store import batches, gains, jobs, targets, workers

from .batch import as_shown
from .figures import target_names
from .rendering import page, service_of
from .views import View

_EDGES = (1.05, 1.25, 1.5, 2, 3, 5, 10, 20, 50)
_RECENT, _PAGE = 8, 50

router = APIRouter()


class ListView(View):
    cursor: str | None = None
    state: State | None = None
    target: str | None = None


@router.get("/")
def overview(request: Request) -> Response:
    with service_of(request).database.snapshot() as db:
        fleet = targets.views(db)
        data: dict[str, Any] = {
            "targets": fleet,
            "names": target_names(fleet),
            "workers": workers.views(db),
            "running": jobs.page(db, state="running", limit=_RECENT).items,
            "batches": list(map(as_shown, batches.page(db, _RECENT).items)),
            "spread": gains.spread(db, _EDGES),
            "best": gains.largest(db, 5),
        }
    return page(request, "overview", edges=_EDGES, **data)


@router.get("/batches")
def list_batches(request: Request) -> Response:
    view = ListView.of(request)
    with service_of(request).database.read() as db:
        found, names = batches.page(db, _PAGE // 2, view.cursor), target_names(targets.known(db))
    found.items = list(map(as_shown, found.items))
    live = any(batch.state in LIVE for batch in found.items)
    return page(request, "batches", view=view, found=found, names=names, live=live)


@router.get("/jobs")
def list_jobs(request: Request) -> Response:
    view = ListView.of(request)
    with service_of(request).database.read() as db:
        known = targets.known(db)
        target = view.target and targets.choose(known, view.target).id
        found = jobs.page(db, target_id=target, state=view.state, limit=_PAGE, cursor=view.cursor)
    live = any(job.state in LIVE for job in found.items)
    names = target_names(known)
    return page(request, "jobs", view=view, found=found, target=target, names=names, live=live)
