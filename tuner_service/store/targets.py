import re
from collections.abc import Iterable

import sqlalchemy as sa

from tuner_service.backends import backend_of
from tuner_service.records import Target
from tuner_service.schemas.errors import Conflict, NotFound
from tuner_service.schemas.fleet import TargetView

from . import workers
from .sql import Row, insert_new, now
from .tables import LIVE_JOB, jobs, targets, winners

_ALL = sa.select(targets.c.target).order_by(targets.c.id)


def save(db: sa.Connection, target: Target) -> int:
    row = {"id": target.id, "target": target.to_json(), "created_at": now(db)}
    return insert_new(db, targets, [row])


def known(db: sa.Connection) -> list[Target]:
    return [Target.from_json(data) for data in db.scalars(_ALL)]


def choose(among: list[Target], name: str | None) -> Target:
    """By id, by an architecture that only one has, or the only one there is."""
    fitting = [target for target in among if not name or name in (target.id, target.arch)]
    if len(fitting) == 1:
        return fitting[0]
    if fitting:
        cause = f"several have the architecture {name}" if name else "there are several"
        raise Conflict(f"target: {cause}, so name one of: {_ids(fitting)}")
    unknown = f"{name[:200]!r} is unknown" if name else "none is known"
    hint = f"known targets: {_ids(among)}" if among else "a worker registers its own when it starts"
    raise NotFound(f"target: {unknown}; {hint}")


def resolve(db: sa.Connection, name: str | None) -> Target:
    return choose(known(db), name)


def other_compilers(among: list[Target], target: Target) -> list[Target]:
    """The same device and flags under other compiler versions, the newest first."""
    others = [t for t in among if t.device_id == target.device_id and t.id != target.id]
    return sorted(others, key=_version, reverse=True)


def stale_ids(among: list[Target]) -> set[str]:
    """Those whose device is also known with a newer compiler."""
    newest = {target.device_id: target for target in sorted(among, key=_version)}
    return {target.id for target in among if newest[target.device_id] is not target}


def views(db: sa.Connection) -> list[TargetView]:
    among = known(db)
    stale, alive = stale_ids(among), workers.serving(db)
    by = jobs.c.target_id, jobs.c.state
    counted = db.execute(sa.select(*by, sa.func.count()).where(LIVE_JOB).group_by(*by))
    live = {(target, state): count for target, state, count in counted}
    kinds = winners.c.target_id, winners.c.generator, winners.c.settled
    query = sa.select(*kinds, sa.func.count().label("n")).where(winners.c.is_current == sa.true())
    won = db.execute(query.group_by(*kinds)).all()
    return [
        TargetView(
            **target.to_json(),
            stale=target.id in stale,
            workers=alive.get(target.id, 0),
            queued=live.get((target.id, "queued"), 0),
            running=live.get((target.id, "running"), 0),
            **_winner_counts(target, [row for row in won if row.target_id == target.id]),
        )
        for target in among
    ]


def _winner_counts(target: Target, kinds: list[Row]) -> dict[str, int]:
    generator = backend_of(target).generator
    return {
        "generator": generator,
        "winners": sum(kind.n for kind in kinds),
        "outdated_winners": sum(kind.n for kind in kinds if kind.generator < generator),
        "unsettled_winners": sum(kind.n for kind in kinds if not kind.settled),
    }


def _version(target: Target) -> tuple[list[int], bool, str]:
    release, _, candidate = target.compiler.partition("rc")
    return [int(number) for number in re.findall(r"\d{1,9}", release)], not candidate, candidate


def _ids(among: Iterable[Target]) -> str:
    return ", ".join(target.id for target in among)
