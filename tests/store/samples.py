"""Made-up records, for tests of storage that run no kernel."""

from dataclasses import replace

import sqlalchemy as sa

from tests.support import SMALL
from tuner_service.backends import BACKENDS, backend_of
from tuner_service.records import Candidate, Entry, Evidence, Target, Timing, Trial, Winner
from tuner_service.schemas.requests import BatchRequest
from tuner_service.store import problems, sql, targets, winners

FLAGS = ("--iree-hal-target-device=hip", "--iree-rocm-target=gfx942")
TARGET = Target("hip", "gfx942", "Test Card", "3.14.0", FLAGS)
OLDER = replace(TARGET, compiler="3.9.0")
GENERATOR = backend_of(TARGET).generator


def winner(speedup=2.0, signature="conv", **knobs):
    entry = Entry("codegen", signature, "// matcher\n", f"// config {speedup} {knobs}\n")
    candidate = Candidate({"tile": 8} | knobs, (entry,), {"pipeline": "Sample"})
    timings = Timing(100.0 * speedup, 1.0, 9), Timing(100.0, 1.0, 9)
    evidence = Evidence(1600, 0.0, (entry.marker,), 2)
    newest = max(backend.generator for backend in BACKENDS)
    return Winner("tuned", candidate, *timings, evidence, generator=newest)


def trial(median_us=50.0, **fields):
    return Trial(
        **{"knobs": {"tile": 4}, "status": "measured", "timing": Timing(median_us, 1.0, 5)} | fields
    )


def store_winner(service, conv, won=None, target=TARGET, created_at=None):
    won = won or winner()
    with service.database.write() as db:
        targets.save(db, target)
        problems.save(db, [conv])
        winners.merge(db, [(winners.row_of(conv, target, won, created_at or sql.now(db)), won)])
    return won


def submit(service, *batch_sizes, **fields):
    """One small problem for each batch size."""
    listed = [SMALL | {"batch": size} for size in batch_sizes or [1]]
    return service.submit(BatchRequest(**{"problems": listed, "target": TARGET.id} | fields))


def count(service, table):
    with service.database.read() as db:
        return db.scalar(sa.select(sa.func.count()).select_from(table))
