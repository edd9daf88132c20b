"""One batch: its layers before and after, each weighted by how often it occurs."""

from collections.abc import Callable
from typing import Literal

from fastapi import Request, Response

from tuner_service.schemas.jobs import LIVE, State
from tuner_service.store import activity, batches, jobs, targets
from tuner_service.store.sql import Row

from .figures import target_names
from .rendering import page, page_router, service_of
from .views import Pages, View

PAGE = 100
_MEASURES: dict[str, Callable[[Row], float]] = {
    "before": lambda layer: layer.occurs * (layer.best_us + layer.saved_us),
    "after": lambda layer: layer.occurs * layer.best_us,
    "saved": lambda layer: layer.occurs * layer.saved_us,
    "speedup": lambda layer: layer.speedup,
}
_NEEDS_A_LOOK = ("running", "failed")

router = page_router()


class LayersView(View):
    sort: Literal["position", "before", "after", "saved", "speedup"] = "before"
    state: State | None = None


@router.get("/batches/{batch_id}")
def show_batch(batch_id: str, request: Request) -> Response:
    view = LayersView.of(request)
    with service_of(request).database.snapshot() as db:
        batch, layers = batches.summary(db, batch_id), activity.layers(db, batch_id)
        listed = _sorted([layer for layer in layers if view.state in (None, layer.state)], view)
        pages = Pages(len(listed), PAGE, view.page)
        positions = [layer.position for layer in listed[pages.rows]]
        shown = jobs.at_positions(db, batch_id, positions)
        names = target_names(targets.known(db))
    timed = [layer for layer in layers if layer.best_us]
    before = list(map(_MEASURES["before"], timed))
    return page(
        request,
        "batch",
        batch=batch,
        view=view,
        pages=pages,
        layers=[(position + 1, shown[position]) for position in positions],
        timed=len(timed),
        before=sum(before),
        after=sum(map(_MEASURES["after"], timed)),
        longest=max(before, default=0),
        names=names,
        live=batch.state in LIVE or batch.progress.running,
    )


def _sorted(layers: list[Row], view: LayersView) -> list[Row]:
    if view.sort == "position":
        return layers if view.order == "asc" else layers[::-1]
    timed = [layer for layer in layers if layer.best_us]
    timed.sort(key=_MEASURES[view.sort], reverse=view.order == "desc")
    rest = [layer for layer in layers if not layer.best_us]
    first = [layer for state in _NEEDS_A_LOOK for layer in rest if layer.state == state]
    return [*first, *timed, *(layer for layer in rest if layer.state not in _NEEDS_A_LOOK)]
