"""The pages that take input. Their scripts send it to the REST API."""

from fastapi import APIRouter, Request, Response

from tuner_service.backends import architectures
from tuner_service.records import Options
from tuner_service.records.options import MAX_BUDGET_S
from tuner_service.schemas.requests import MAX_PRIORITY, MAX_PROBLEMS
from tuner_service.store.targets import can_await

from .figures import target_names
from .rendering import page, service_of

SIGN_IN = "/sign-in"

router = APIRouter()


@router.get("/submit")
def submit(request: Request) -> Response:
    fleet = sorted(service_of(request).targets(), key=lambda t: (not t.workers, t.stale))
    known = {target.arch for target in fleet}
    return page(
        request,
        "submit",
        targets=fleet,
        names=target_names(fleet),
        awaited=[name for name in architectures() if name not in known and can_await(name)],
        budget=Options.budget_s,
        limits={"budget": MAX_BUDGET_S, "priority": MAX_PRIORITY, "problems": MAX_PROBLEMS},
    )


@router.get(SIGN_IN)
def sign_in(request: Request) -> Response:
    return page(request, "sign_in")
