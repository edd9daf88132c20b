"""Templates, the headers that every page carries, and errors as pages."""

import hashlib
from collections.abc import Callable, Coroutine
from http import HTTPStatus
from pathlib import Path
from typing import Any

import jinja2
from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse
from fastapi.routing import APIRoute

from tuner_service.errors import TunerError
from tuner_service.jobs.service import Service
from tuner_service.schemas.errors import STATUS

from . import figures
from .views import Here

STATIC_FOLDER = Path(__file__).with_name("static")
_DIGEST = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(STATIC_FOLDER.iterdir()))))
# The address changes with the files, so that no browser mixes two releases.
STATIC_URL = f"/static/{_DIGEST.hexdigest()[:12]}"

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= figures.FILTERS


def compile_templates() -> None:
    """At the start, or it would be most of each page's first load."""
    for name in _templates.list_templates():
        _templates.get_template(name)


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


def page(request: Request, template: str, status: int = 200, **data: Any) -> Response:
    settings = service_of(request).settings
    html = _templates.get_template(f"{template}.html").render(
        static=STATIC_URL,
        here=Here(request.scope["path"], tuple(request.query_params.multi_items())),
        role=request.state.role,
        has_tokens=bool(settings.read_token or settings.write_token),
        **data,
    )
    # A stored knob or message may hold text that is not valid Unicode.
    return HTMLResponse(html.encode(errors="replace"), status)


class _PageRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        answer = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            try:
                response = await answer(request)
            except TunerError as error:
                status = next((STATUS[k] for k in type(error).__mro__ if k in STATUS), 500)
                title = "That cannot be done" if status == 422 else HTTPStatus(status).phrase
                response = page(request, "error", status, title=title, cause=str(error))
            response.headers.update(_HEADERS)
            return response

        return guarded


def page_router() -> APIRouter:
    return APIRouter(route_class=_PageRoute)
