"""Errors as RFC 9457 problem details, or outside the API as pages."""

import json
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from tuner_service.dashboard.rendering import error_page
from tuner_service.errors import TunerError
from tuner_service.schemas.errors import STATUS, BadInput
from tuner_service.schemas.requests import field_name
from tuner_service.text import BadLine

MEDIA_TYPE = "application/problem+json"
MAX_LINES = 1000
_API = ("v1", "healthz", "metrics", "openapi.json")


class ProblemDetails(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    errors: list[BadLine] = Field(
        default=[], description=f"The first {MAX_LINES} bad lines or fields"
    )


RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {
        "description": description,
        "content": {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/ProblemDetails"}}},
    }
    for status, description in (("4XX", "The request is at fault"), ("503", "No database"))
}


def problem(
    status: int,
    detail: str,
    lines: list[BadLine] | None = None,
    headers: Mapping[str, str] | None = None,
) -> Response:
    errors = (lines or [])[:MAX_LINES]
    body = ProblemDetails(
        title=HTTPStatus(status).phrase, status=status, detail=detail, errors=errors
    )
    # Escaped to ASCII, since a message may quote text that is not valid Unicode.
    return Response(json.dumps(body.model_dump()), status, headers, MEDIA_TYPE)


def failure(
    request: Request,
    status: int,
    detail: str,
    lines: list[BadLine] | None = None,
    headers: Mapping[str, str] | None = None,
) -> Response:
    if request.scope["path"].lstrip("/").partition("/")[0] in _API:
        return problem(status, detail, lines, headers)
    response = error_page(request, status, detail)
    response.headers.update(headers or {})
    return response


def install(app: FastAPI) -> None:
    @app.exception_handler(TunerError)
    def ours(request: Request, error: TunerError) -> Response:
        status = next((STATUS[kind] for kind in type(error).__mro__ if kind in STATUS), 500)
        headers = {"Retry-After": "2"} if status == 503 else None
        lines = error.lines if isinstance(error, BadInput) else []
        return failure(request, status, str(error), lines, headers)

    @app.exception_handler(RequestValidationError)
    def invalid(request: Request, error: RequestValidationError) -> Response:
        return ours(request, BadInput([_bad_field(each) for each in error.errors()]))

    @app.exception_handler(HTTPException)
    def http(request: Request, error: HTTPException) -> Response:
        return failure(request, error.status_code, error.detail, headers=error.headers)

    @app.exception_handler(Exception)
    def unexpected(request: Request, error: Exception) -> Response:
        return failure(request, 500, "internal error; the service's log has the cause")


def _bad_field(error: dict[str, Any]) -> BadLine:
    field, cause = field_name(error["loc"][1:]) or "body", error["msg"]
    if error["type"] == "json_invalid":
        field, cause = (
            "body",
            f"is not JSON: {error['ctx']['error']} at character {error['loc'][1]}",
        )
    elif error["type"] == "extra_forbidden":
        cause = "unknown field"
    elif isinstance(error.get("input"), bytes):
        cause = "must be JSON, sent with Content-Type: application/json"
    return BadLine(origin=field, line=None, cause=cause)
