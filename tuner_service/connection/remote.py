"""The service at TUNER_SERVER, with batches that run on its workers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from tuner_service.backends import architecture_of, make_target
from tuner_service.client.routes import Routes, body
from tuner_service.listener import Listener
from tuner_service.records import Target
from tuner_service.schemas.errors import NotFound
from tuner_service.schemas.fleet import TargetView
from tuner_service.schemas.jobs import BatchSummary, BatchView
from tuner_service.schemas.requests import (
    BatchRequest,
    LookupRequest,
    ModelResultRequest,
    Request,
    RevalidationRequest,
    SpecRequest,
)
from tuner_service.schemas.winners import Lookup, SpecView

from .interface import follow, target_name


class Remote(Routes):
    def site(
        self, target: str | None, uri: str | None, flags: Sequence[str], listener: Listener
    ) -> "RemoteSite":
        return RemoteSite(self, target_name(target, uri, flags, listener), listener)

    def target(self, name: str | None = None) -> TargetView:
        return super().target(name or self.lookup(LookupRequest(problems=[])).target)

    def submit(self, request: BatchRequest, idempotency_key: str | None = None) -> BatchView:
        return self._submit(_given(request), idempotency_key)

    def revalidate(self, request: RevalidationRequest) -> BatchView:
        return self._ask(BatchView, "POST", "revalidations", json=_given(request))

    def store_model_result(self, request: ModelResultRequest) -> BatchSummary:
        return self._ask(BatchSummary, "POST", "model-results", json=request.model_dump())

    def lookup(self, request: LookupRequest) -> Lookup:
        return self._ask(Lookup, "POST", "lookup", json=_given(request))

    def spec(self, request: SpecRequest) -> SpecView:
        return self._ask(SpecView, "POST", "spec", json=_given(request))


@dataclass(frozen=True)
class RemoteSite:
    has_fleet = True
    """Its workers take a batch's jobs side by side."""

    service: Remote
    name: str | None
    listener: Listener

    @property
    def target(self) -> Target:
        try:
            return self.service.target(self.name).to_record()
        except NotFound:
            if not (self.name and architecture_of(self.name)):
                raise
            return make_target(self.name)  # No worker has registered yet.

    def run(self, request: BatchRequest | RevalidationRequest) -> tuple[BatchView, bool]:
        service, listener = self.service, self.listener
        request = request.model_copy(update={"target": self.name})
        if isinstance(request, BatchRequest):
            batch = service.submit(request)
        else:
            batch = service.revalidate(request)
        try:
            listener.note(f"Batch {batch.id} on {batch.target}")
            for warning in batch.warnings:
                listener.warn(warning)
            follow(partial(service.batch, batch.id, only="running"), listener.show, listener.note)
        except KeyboardInterrupt:
            return service.cancel_batch(batch.id), True
        return service.batch(batch.id), False


def _given(request: Request) -> dict[str, Any]:
    """Problems may be `Conv`s, which `body` turns into JSON."""
    fields = request.model_dump(exclude={"problems"}, exclude_unset=True)
    return body(getattr(request, "problems", None), **fields)
