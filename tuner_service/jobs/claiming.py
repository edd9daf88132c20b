"""Which jobs a worker runs together, for how long, and whether they fit its memory."""

from collections.abc import Sequence
from pathlib import Path

import psutil
import sqlalchemy as sa

from tuner_service.errors import TunerError
from tuner_service.problem import Conv
from tuner_service.runtime.cases import memory_needed
from tuner_service.store import batches, transitions, workers
from tuner_service.store.batches import Member
from tuner_service.store.sql import Row

_MAX_JOBS = 200
_MAX_BYTES = 16 * 2**30
"""By `memory_needed`. About a third stays on disk, as references, until the jobs end."""
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def claim_batch_jobs(
    db: sa.Connection, job_id: str, worker: workers.Worker
) -> tuple[float | None, list[tuple[Row, int]]]:
    """Their part of a total budget, if any, and each claimed job with its count."""
    # A job that has moved to another target leaves its old ticket behind.
    target = transitions.target_of(db, job_id)
    ours = target and target.id == worker.target_id
    if not ours or not (job := transitions.claim(db, job_id, worker.id)):
        return None, []
    if not (found := batches.shared_budget(db, job_id)):
        return None, [(job, 1)]
    total_s, members = found
    peers = [each for each in workers.views(db) if each.target == worker.target_id and each.alive]
    takers = 1 if worker.local else 1 + sum(not (each.local or each.job) for each in peers)
    taken = _take(members, job_id, takers)
    # Half of the time goes by the number of problems, and half by their FLOPs.
    share = (len(taken) / len(members) + sum(map(_flops, taken)) / sum(map(_flops, members))) / 2
    claimed = [(transitions.claim(db, each.job_id, worker.id), each.count) for each in taken]
    return total_s * min(takers * share, 1), [(job, count) for job, count in claimed if job]


def check_memory(conv: Conv) -> None:
    needed, available = memory_needed(conv), psutil.virtual_memory().available
    if _CONTAINER_LIMIT.exists() and (limit := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        available = min(available, int(limit))
    if needed > available:
        raise TunerError(
            f"this problem needs about {needed / 2**30:,.1f} GiB of memory to be checked, "
            f"and this worker has {available / 2**30:,.1f} GiB free"
        )


def _take(members: Sequence[Member], job_id: str, takers: int) -> list[Member]:
    """The claimed job and every nth of the others by FLOPs, which leaves each worker its part."""
    taken = [each for each in members if each.job_id == job_id]
    size = memory_needed(taken[0].conv)
    others = sorted((each for each in members if each.is_free), key=_flops, reverse=True)
    for each in others[takers - 1 :: takers][: _MAX_JOBS - 1]:
        if size + memory_needed(each.conv) <= _MAX_BYTES:
            size += memory_needed(each.conv)
            taken.append(each)
    return taken


def _flops(member: Member) -> int:
    return member.count * member.conv.flops
