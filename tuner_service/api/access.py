"""Who may read and who may write.

With no token set, the service is on loopback and its user may do anything, but a web page in that
user's browser may not. With a token set, every request needs one, as a bearer token or as the
cookie that `POST /v1/session` gives for it. `request.state.role` holds the outcome.
"""

import hashlib
import hmac
import ipaddress
from collections.abc import Sequence
from typing import Literal
from urllib.parse import quote, urlsplit

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from tuner_service.schemas.base import Answer
from tuner_service.schemas.errors import Denied
from tuner_service.settings import Settings

from .errors import problem

Role = Literal["read", "write"]
COOKIE = "tuner_session"
_SAFE = ("GET", "HEAD", "OPTIONS")
_OPEN = ("/healthz", "/openapi.json", "/docs")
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


def _seal(token: str) -> str:
    """Of one length whatever the token, and of no use as a bearer token."""
    return hmac.new(token.encode(), b"tuner-service session", hashlib.sha256).hexdigest()


def _bearer(request: Request) -> str | None:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


class Access:
    def __init__(
        self, app: ASGIApp, settings: Settings, public: Sequence[str], sign_in: str | None
    ) -> None:
        self._app, self._public, self._sign_in = app, tuple(public), sign_in
        tokens = (("write", settings.write_token), ("read", settings.read_token))
        self._seals = {role: _seal(t.get_secret_value()).encode() for role, t in tokens if t}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(Request(scope)) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, request: Request) -> Response | None:
        path, reading = request.scope["path"], request.method in _SAFE
        # A page whose name was pointed at 127.0.0.1 still sends its own name.
        if not self._seals and not is_loopback(_hostname(request.headers.get("host", ""))):
            return problem(403, "Host: without a token, only a loopback name is served")
        # A page cannot know the bearer token, but the browser would send the cookie for it.
        if not reading and not (self._seals and _bearer(request)) and _is_foreign(request):
            return problem(403, "Origin: a page of another site may not do this")
        role = request.state.role = self._role(request)
        if reading and (path in (*_OPEN, self._sign_in) or path.startswith(self._public)):
            return None
        if role is None:
            if self._sign_in and reading and "text/html" in request.headers.get("accept", ""):
                back = f"{path}?{request.scope['query_string'].decode('latin-1')}".rstrip("?")
                return RedirectResponse(f"{self._sign_in}?next={quote(back, safe='')}", 303)
            challenge = {"WWW-Authenticate": "Bearer"}
            return problem(401, "a valid bearer token is needed (TUNER_TOKEN)", headers=challenge)
        if role == "read" and not reading and path not in _POSTS_THAT_READ:
            return problem(403, _READ_ONLY)
        return None

    def _role(self, request: Request) -> str | None:
        if not self._seals:
            return "write"
        token = _bearer(request)
        shown = request.cookies.get(COOKIE, "") if token is None else _seal(token)
        seen = shown.encode(errors="replace")
        roles = [role for role, seal in self._seals.items() if hmac.compare_digest(seen, seal)]
        return roles[0] if roles else None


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


router = APIRouter(tags=["access"])


@router.post("/v1/session")
def sign_in(request: Request, response: Response) -> Session:
    """Trades the bearer token for a cookie, for a browser."""
    if token := _bearer(request):
        secure = request.scope["scheme"] == "https"
        response.set_cookie(COOKIE, _seal(token), httponly=True, samesite="strict", secure=secure)
    return Session(role=request.state.role)


@router.delete("/v1/session", status_code=204)
def sign_out(response: Response) -> None:
    """Removes the cookie."""
    response.delete_cookie(COOKIE, httponly=True, samesite="strict")
