"""Who may read and who may write.

With no token set, the service is on loopback and its user may do anything, but a web page in that
user's browser may not. With a token set, every request needs one, as a bearer token or as the
cookie that `POST /v1/session` gives for it. `request.state.role` holds the outcome.
"""

import hashlib
import hmac
import ipaddress
import secrets
from typing import Literal
from urllib.parse import quote, urlsplit

import sqlalchemy as sa
from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from tuner_service.dashboard.forms import SIGN_IN
from tuner_service.jobs.service import Service
from tuner_service.schemas.base import Answer
from tuner_service.schemas.errors import Denied, Unavailable
from tuner_service.settings import Settings
from tuner_service.store import sessions

from .errors import failure, problem
from .parameters import TheService

Role = Literal["read", "write"]
COOKIE = "tuner_session"
_SAFE = ("GET", "HEAD", "OPTIONS")
_OPEN = ("/healthz", "/openapi.json", "/docs", SIGN_IN)
_POSTS_THAT_READ = ("/v1/lookup", "/v1/spec", "/v1/problems", "/v1/candidates", "/v1/session")
_READ_ONLY = "this token may only read"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def require_write(request: Request) -> None:
    if request.state.role != "write":
        raise Denied(_READ_ONLY)


def _digest(token: str, cookie: str = "") -> str:
    """A fixed-length digest. As a session id, it becomes invalid when the token changes."""
    return hmac.new(token.encode(), cookie.encode(), hashlib.sha256).hexdigest()


def _roles(settings: Settings, cookie: str = "") -> dict[str, str]:
    """Each role, by the digest of its token."""
    tokens = ("read", settings.read_token), ("write", settings.write_token)
    return {_digest(token.get_secret_value(), cookie): role for role, token in tokens if token}


def _bearer(request: Request) -> str | None:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


class Access:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service, self._digests = service, _roles(service.settings)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = await self._refusal(Request(scope)) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send)

    async def _refusal(self, request: Request) -> Response | None:
        path, reading = request.scope["path"], request.method in _SAFE
        # Against DNS rebinding: such a page still sends its own host name.
        if not self._digests and not is_loopback(_hostname(request.headers.get("host", ""))):
            return failure(request, 403, "Host: without a token, only a loopback name is served")
        # Against CSRF: a browser sends the cookie by itself, but never a bearer token.
        if not reading and not (self._digests and _bearer(request)) and _is_foreign(request):
            return problem(403, "Origin: a page of another site may not do this")
        is_open = reading and (path in _OPEN or path.startswith("/static/"))
        try:
            role = request.state.role = await self._role(request)
        except Unavailable as error:
            again = {"Retry-After": "2"}
            return None if is_open else failure(request, 503, str(error), headers=again)
        if is_open:
            return None
        if role is None:
            if reading and "text/html" in request.headers.get("accept", ""):
                back = f"{path}?{request.scope['query_string'].decode('latin-1')}".rstrip("?")
                return RedirectResponse(f"{SIGN_IN}?next={quote(back, safe='')}", 303)
            challenge = {"WWW-Authenticate": "Bearer"}
            return problem(401, "a valid bearer token is needed (TUNER_TOKEN)", headers=challenge)
        if role == "read" and not reading and path not in _POSTS_THAT_READ:
            return problem(403, _READ_ONLY)
        return None

    async def _role(self, request: Request) -> str | None:
        if not self._digests:
            return "write"
        if (token := _bearer(request)) is not None:
            shown, known = _digest(token), self._digests.items()
            return next((role for each, role in known if hmac.compare_digest(shown, each)), None)
        cookie = request.cookies.get(COOKIE)
        return await run_in_threadpool(self._signed_in_as, cookie) if cookie else None

    def _signed_in_as(self, cookie: str) -> str | None:
        roles = _roles(self._service.settings, cookie)
        with self._service.database.read() as db:
            return roles.get(sessions.live(db, roles) or "")


def _hostname(host: str) -> str:
    try:
        return "" if "@" in host else urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _is_foreign(request: Request) -> bool:
    if request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
        return True
    origin, host = request.headers.get("origin"), request.headers.get("host", "")
    return origin is not None and origin.lower().partition("://")[2] != host.lower()


class Session(Answer):
    role: Role


def _end_session(db: sa.Connection, request: Request, settings: Settings) -> None:
    sessions.end(db, _roles(settings, request.cookies.get(COOKIE, "")))


router = APIRouter(tags=["access"])


@router.post("/v1/session")
def sign_in(request: Request, response: Response, service: TheService) -> Session:
    """Trades the bearer token for a cookie, for a browser. Its earlier session ends."""
    if token := _bearer(request):
        cookie = secrets.token_hex(32)
        with service.database.write(exclusive=False) as db:
            _end_session(db, request, service.settings)
            sessions.begin(db, _digest(token, cookie))
        secure = request.scope["scheme"] == "https"
        response.set_cookie(COOKIE, cookie, httponly=True, samesite="strict", secure=secure)
    return Session(role=request.state.role)


@router.delete("/v1/session", status_code=204)
def sign_out(request: Request, response: Response, service: TheService) -> None:
    """Ends the session, for every copy of the cookie."""
    with service.database.write(exclusive=False) as db:
        _end_session(db, request, service.settings)
    response.delete_cookie(COOKIE, httponly=True, samesite="strict")
