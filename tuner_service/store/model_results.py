"""Whole models' races, each kept in the row of the batch that tuned the model."""

import sqlalchemy as sa

from tuner_service.schemas.errors import NotFound
from tuner_service.schemas.jobs import ModelResult
from tuner_service.schemas.requests import ModelResultRequest

from .sql import now
from .tables import batch_jobs, batches, jobs

_MOST_MODELS = 20


def save(db: sa.Connection, target_id: str, request: ModelResultRequest) -> str:
    """Returns the latest batch with all the keys. There it replaces the model's last result."""
    keys, key = set(request.keys), jobs.c.problem_key
    whole = sa.select(batch_jobs.c.batch_id).join(jobs)
    whole = whole.where(key.in_(keys), jobs.c.target_id == target_id)
    whole = whole.group_by(batch_jobs.c.batch_id).having(sa.func.count(key.distinct()) == len(keys))
    query = batches.select().where(batches.c.id.in_(whole), batches.c.kind == "tune")
    if not (batch := db.execute(query.order_by(batches.c.created_at.desc()).limit(1)).first()):
        raise NotFound(f"keys: no batch on {target_id} has them all")
    result = ModelResult.model_validate(request.model_dump() | {"created_at": now(db)})
    others = [each for each in batch.model_results or () if each["model"] != result.model]
    kept = [result.model_dump(mode="json"), *others][:_MOST_MODELS]
    db.execute(batches.update().where(batches.c.id == batch.id).values(model_results=kept))
    return str(batch.id)
