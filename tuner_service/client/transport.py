"""HTTP with timeouts and retries, and the service's errors as exceptions."""

import random
import time
from typing import Any, Self, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, ValidationError

from tuner_service.errors import InputError, TunerError
from tuner_service.schemas.errors import STATUS, Denied, Unavailable
from tuner_service.settings import load_settings

View = TypeVar("View", bound=BaseModel)
_RETRIED = (502, 503, 504)
_ERRORS = {status: kind for kind, status in STATUS.items()} | {401: Denied}


class Transport:
    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        timeout_s: float = 60.0,
        retries: int = 3,
    ) -> None:
        """The defaults are `TUNER_SERVER`, else this machine's port 8000, and `TUNER_TOKEN`."""
        settings = load_settings()
        token = token or (settings.token.get_secret_value() if settings.token else None)
        base = _checked(url or settings.server or "http://127.0.0.1:8000")
        self._url = str(base.copy_with(userinfo=b""))
        self._retries = retries
        self._http = httpx.Client(
            base_url=base,
            headers={"Authorization": f"Bearer {token}"} if token else None,
            timeout=httpx.Timeout(timeout_s, connect=min(timeout_s, 5)),
            # A proxy from the environment would not reach this machine's own service.
            trust_env=base.host not in ("localhost", "127.0.0.1", "::1"),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def _ask(self, kind: type[View], method: str, *path: str, **request: Any) -> View:
        """Every route that the client uses is idempotent."""
        route = "/".join(quote(part, safe="", errors="replace") for part in ("v1", *path))
        for attempt in range(self._retries):
            try:
                return self._once(kind, method, route, request)
            except Unavailable:
                time.sleep(min(0.2 * 2**attempt, 5) * random.uniform(0.5, 1.5))
        return self._once(kind, method, route, request)

    def _once(self, kind: type[View], method: str, path: str, request: dict[str, Any]) -> View:
        try:
            response = self._http.request(method, path, **request)
        except httpx.RequestError as error:
            cause = str(error) or type(error).__name__
            raise Unavailable(f"the service at {self._url} does not answer: {cause}") from error
        status = response.status_code
        try:
            body = response.json()
            if response.is_success:
                return kind.model_validate(body)
            detail = str(body["detail"])
        except ValidationError as error:
            raise TunerError(f"{self._url} gave an unexpected answer") from error
        except (ValueError, KeyError, TypeError):
            detail = f"{self._url} answered {status}, and not as a tuner service does"
        fallback = Unavailable if status in _RETRIED else InputError if status // 100 == 4 else None
        raise _ERRORS.get(status, fallback or TunerError)(detail)


def _checked(url: str) -> httpx.URL:
    try:
        base = httpx.URL(url if "://" in url else f"http://{url}")
    except httpx.InvalidURL:
        base = httpx.URL()
    if base.scheme not in ("http", "https") or not base.host:
        raise InputError("TUNER_SERVER: expected a URL such as http://127.0.0.1:8000")
    return base
