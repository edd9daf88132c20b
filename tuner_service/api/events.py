"""Progress as server-sent events, read from the database so that any process can serve them."""

import time
from collections.abc import AsyncIterator, Callable
from typing import Annotated, Any

import anyio
from fastapi import APIRouter, Header, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from tuner_service.schemas.base import MAX_PAGE
from tuner_service.schemas.errors import Unavailable
from tuner_service.schemas.jobs import LIVE, BatchView, JobView
from tuner_service.store import jobs, trials

from .parameters import TheService

_POLL_S = 0.5
_KEEP_ALIVE_S = 15
_STREAM: dict[str, Any] = {
    "response_class": StreamingResponse,
    "responses": {200: {"content": {"text/event-stream": {}}}},
}
Poll = Callable[[], tuple[list[str], BatchView | JobView]]

router = APIRouter(prefix="/v1", tags=["events"])


@router.get("/batches/{id}/events", **_STREAM)
def batch_events(id: str, service: TheService, request: Request) -> StreamingResponse:
    """`progress` at each change: the batch with its running jobs. Then `end`."""
    service.batch(id, only="running")
    return _stream(request, lambda: ([], service.batch(id, only="running")))


@router.get("/jobs/{id}/events", **_STREAM)
def job_events(
    id: str,
    service: TheService,
    request: Request,
    last_event_id: Annotated[int, Header(ge=0, lt=2**31)] = 0,
) -> StreamingResponse:
    """`trial` for each trial after `Last-Event-ID`, `progress` with the job, then `end`."""
    service.job(id)

    def poll() -> tuple[list[str], JobView]:
        nonlocal last_event_id
        with service.database.read() as db:
            job, events, last = jobs.get(db, id), [], last_event_id
            while new := trials.page(db, id, MAX_PAGE, after=last).items:
                events += [f"id: {trial.number}\n{_event('trial', trial)}" for trial in new]
                last = new[-1].number
        last_event_id = last
        return events, job

    return _stream(request, poll)


def _stream(request: Request, poll: Poll) -> StreamingResponse:
    async def events() -> AsyncIterator[str]:
        shown: BatchView | JobView | None = None
        state, sent_at = shown, time.monotonic()
        while not request.app.state.is_closing():
            try:
                news, state = await run_in_threadpool(poll)
            except Unavailable:
                news, state = [], shown
            if state and state != shown:
                news.append(_event("progress", state))
                shown = state
            if state and state.state not in LIVE:
                yield "".join(news) + _event("end", state)
                return
            if news or time.monotonic() - sent_at > _KEEP_ALIVE_S:
                yield "".join(news) or ": waiting\n\n"
                sent_at = time.monotonic()
            await anyio.sleep(_POLL_S)

    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(events(), headers=headers, media_type="text/event-stream")


def _event(name: str, data: BaseModel) -> str:
    return f"event: {name}\ndata: {data.model_dump_json()}\n\n"
