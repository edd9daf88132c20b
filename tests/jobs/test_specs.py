"""A spec never leaves a problem to a default that is known to be faulty."""

import pytest

from tests.store.samples import store_winner, submit, trial
from tests.support import SMALL, conv
from tuner_service.backends import backend_of, make_space, make_target
from tuner_service.records import DEFAULT
from tuner_service.schemas.requests import LookupRequest, SpecRequest
from tuner_service.store import targets, trials


def known(service, arch):
    with service.database.write() as db:
        targets.save(db, target := make_target(arch, "Some Model"))
    return target


def test_a_default_that_was_seen_to_be_wrong(service):
    target = known(service, "znver4")
    space, batch = make_space(conv(), target), submit(service, 1, 2, target=target.id)
    failed = {"status": "wrong_result", "timing": None, "generator": backend_of(target).generator}
    with service.database.write() as db:
        for knobs in DEFAULT.knobs, space.points[0]:
            trials.add(db, batch.jobs[0].id, trial(knobs=knobs, **failed), 1.0)
    asked = LookupRequest(problems=[SMALL, SMALL | {"batch": 2}], target=target.id)
    faults = [(each.match, each.default_fault) for each in service.lookup(asked).results]
    assert faults == [("none", "it gave a wrong result"), ("none", "")]
    for named in {"batch": batch.id}, {"problems": [SMALL]}, {"keys": [conv().key]}:
        spec = service.spec(SpecRequest(target=target.id, entries=True, **named))
        assert set(spec.entries) == set(space.candidate(space.points[1]).entries)
        assert (spec.winners, len(spec.warnings)) == (0, 1)
        assert conv().notation in spec.warnings[0]
    store_winner(service, conv(), target=target)
    assert service.spec(SpecRequest(batch=batch.id)).warnings == []


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_default_that_the_back_end_knows_to_be_wrong(service):
    target = known(service, "sm_80")
    sizes = {"batch": 2, "in_channels": 16, "out_channels": 32, "input_size": [4, 16]}
    asked = {"problems": [sizes | {"dtype": "f16", "kernel_size": 1}], "target": target.id}
    (found,) = service.lookup(LookupRequest(**asked)).results
    spec = service.spec(SpecRequest(entries=True, **asked))
    assert (found.match, spec.winners) == ("none", 0)
    assert found.default_fault
    assert found.default_fault in spec.warnings[0]
    assert spec.entries
