"""The routes that `Client` and the commands call alike."""

import uuid
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote

from tuner_service.problem import Conv
from tuner_service.schemas.base import MAX_PAGE, Page
from tuner_service.schemas.fleet import TargetView, WorkerView
from tuner_service.schemas.jobs import BatchSummary, BatchView, JobView, State, TrialView
from tuner_service.schemas.winners import ListedWinner, WinnerView

from .transport import Transport, View

Problems = Iterable[Conv | Mapping[str, Any]]


class Routes(Transport):
    def batch(self, batch_id: str, *, only: State | None = None) -> BatchView:
        return self._ask(BatchView, "GET", "batches", batch_id, params=body(only=only))

    def batches(self, limit: int = 100, cursor: str | None = None) -> Page[BatchSummary]:
        query = body(limit=limit, cursor=cursor)
        return self._ask(Page[BatchSummary], "GET", "batches", params=query)

    def cancel_batch(self, batch_id: str) -> BatchView:
        return self._ask(BatchView, "POST", "batches", batch_id, "cancel")

    def retry(self, batch_id: str, *, cancelled: bool = False) -> BatchView:
        query = {"cancelled": cancelled}
        return self._ask(BatchView, "POST", "batches", batch_id, "retry", params=query)

    def job(self, job_id: str) -> JobView:
        return self._ask(JobView, "GET", "jobs", job_id)

    def cancel_job(self, job_id: str) -> JobView:
        return self._ask(JobView, "POST", "jobs", job_id, "cancel")

    def trials(self, job_id: str) -> list[TrialView]:
        return list(self._all(Page[TrialView], "jobs", job_id, "trials"))

    def winner(self, winner_id: str) -> WinnerView:
        return self._ask(WinnerView, "GET", "winners", winner_id)

    def winners(self, target: str | None = None) -> Iterator[ListedWinner]:
        return self._all(Page[ListedWinner], "winners", target=target)

    def targets(self) -> list[TargetView]:
        return list(self._all(Page[TargetView], "targets"))

    def target(self, name: str) -> TargetView:
        return self._ask(TargetView, "GET", "targets", name)

    def workers(self) -> list[WorkerView]:
        return list(self._all(Page[WorkerView], "workers"))

    def _submit(self, fields: dict[str, Any], idempotency_key: str | None) -> BatchView:
        # With a key, a retry after a lost answer makes no second batch.
        once = {"Idempotency-Key": quote(idempotency_key or uuid.uuid4().hex)}
        return self._ask(BatchView, "POST", "batches", json=fields, headers=once)

    def _all(self, kind: type[Page[View]], *path: str, **query: Any) -> Iterator[View]:
        cursor = None
        while True:
            page = self._ask(
                kind, "GET", *path, params=body(limit=MAX_PAGE, cursor=cursor, **query)
            )
            yield from page.items
            if not (cursor := page.next):
                return


def body(problems: Problems | None = None, **fields: Any) -> dict[str, Any]:
    if problems is not None:
        fields["problems"] = [p.to_json() if isinstance(p, Conv) else p for p in problems]
    return {name: value for name, value in fields.items() if value is not None}
