from importlib.metadata import version
from typing import Literal, TypeVar

from fastapi import APIRouter

from tuner_service.schemas.base import Answer, Page
from tuner_service.schemas.fleet import TargetView, WorkerView
from tuner_service.store import workers

from .parameters import Cursor, Limit, TheService

VERSION = version("tuner-service")
View = TypeVar("View", TargetView, WorkerView)

router = APIRouter(tags=["fleet"])


class Health(Answer):
    status: Literal["ok"] = "ok"
    version: str = VERSION
    workers: int


@router.get("/healthz")
def health(service: TheService) -> Health:
    """503 while the database does not answer. It needs no token."""
    with service.database.read() as db:
        return Health(workers=sum(workers.serving(db).values()))


@router.get("/v1/targets")
def list_targets(
    service: TheService, limit: Limit = 100, cursor: Cursor = None
) -> Page[TargetView]:
    return _page(service.targets(), limit, cursor)


@router.get("/v1/targets/{name}")
def get_target(name: str, service: TheService) -> TargetView:
    """By id, or by an architecture that only one target has."""
    return service.target(name)


@router.get("/v1/workers")
def list_workers(
    service: TheService, limit: Limit = 100, cursor: Cursor = None
) -> Page[WorkerView]:
    return _page(service.workers(), limit, cursor)


def _page(views: list[View], limit: int, cursor: str | None) -> Page[View]:
    rest = sorted((view for view in views if view.id > (cursor or "")), key=lambda view: view.id)
    return Page(items=rest[:limit], next=rest[limit - 1].id if len(rest) > limit else None)
