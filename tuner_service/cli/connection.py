"""Where commands find jobs and winners: the service at TUNER_SERVER, or else the database."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from tuner_service.client import Client
from tuner_service.errors import InputError
from tuner_service.problem import Conv
from tuner_service.records import Target, Winner
from tuner_service.schemas.jobs import BatchView
from tuner_service.schemas.requests import (
    MAX_PROBLEMS,
    BatchRequest,
    LookupRequest,
    RevalidationRequest,
    SpecRequest,
)
from tuner_service.schemas.winners import Lookup, SpecView, WinnerView
from tuner_service.settings import load_settings

if TYPE_CHECKING:
    from tuner_service.backends.devices import Device
    from tuner_service.jobs.service import Service

Connection: TypeAlias = "Service | Client"


def connect() -> Connection:
    return Client() if load_settings().server else open_database()


def open_database() -> "Service":
    from tuner_service.jobs.service import Service

    settings = load_settings()
    here = re.match(
        r"(\w+://)?(localhost|127\.0\.0\.1|\[::1\])(:|/|$)", settings.server or "localhost"
    )
    if not here and not settings.database_url:
        raise InputError(
            "this command works on the database, not through TUNER_SERVER: "
            "set TUNER_DATABASE_URL, or unset TUNER_SERVER"
        )
    return Service(settings)


def attach(uri: str | None, flags: Sequence[str] | None) -> "Device":
    from tuner_service.backends import devices

    return devices.attach(uri, flags or ())


def target_name(target: str | None, uri: str | None, flags: Sequence[str] | None) -> str | None:
    """`--device` and `--flag` name the target of that device on this machine."""
    if target and (uri or flags):
        raise InputError("give either --target, or --device and --flag")
    return attach(uri, flags).target.id if uri or flags else target


def submit(to: Connection, request: BatchRequest, idempotency_key: str | None = None) -> BatchView:
    if isinstance(to, Client):
        return to.submit(**_given(request), idempotency_key=idempotency_key)
    return to.submit(request, idempotency_key)


def revalidate(to: Connection, request: RevalidationRequest) -> BatchView:
    return to.revalidate(**_given(request)) if isinstance(to, Client) else to.revalidate(request)


def lookup(to: Connection, request: LookupRequest) -> Lookup:
    return to.lookup(**_given(request)) if isinstance(to, Client) else to.lookup(request)


def spec(to: Connection, request: SpecRequest) -> SpecView:
    return to.spec(**_given(request)) if isinstance(to, Client) else to.spec(request)


def exact_winners(to: Connection, target: Target, convs: Sequence[Conv]) -> dict[str, Winner]:
    """By key, with their entries. Raises `Unavailable` if the service or the database is down."""
    if target.id not in {known.id for known in to.targets()}:
        return {}
    found = {}
    for start in range(0, len(convs), MAX_PROBLEMS):
        part = list(convs[start : start + MAX_PROBLEMS])
        request = LookupRequest(problems=part, target=target.id, nearest=False, entries=True)
        for result in lookup(to, request).results:
            if result.match == "exact" and isinstance(result.winner, WinnerView):
                found[result.key] = result.winner.to_record()
    return found


def _given(request: BatchRequest | RevalidationRequest | LookupRequest | SpecRequest) -> Any:
    return {name: getattr(request, name) for name in request.model_fields_set}
