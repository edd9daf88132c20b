"""Parameters that several routes take."""

from typing import Annotated

from fastapi import Depends, Query, Request

from tuner_service.jobs.service import Service
from tuner_service.schemas.base import MAX_PAGE


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE)]
Cursor = Annotated[str | None, Query(description="The `next` of the page before")]
TargetQuery = Annotated[
    str | None, Query(max_length=500, description="An id, or an architecture only one target has")
]
