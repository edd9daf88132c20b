"""What commit 5436536 stored opens whole, and its Winograd kernels for floats are not served."""

import json

import pytest

from tests.released.files import HERE, exported, load, restore, within
from tests.store.transfer import import_file
from tuner_service.backends import build
from tuner_service.compiler.emit import emit
from tuner_service.jobs.service import Service
from tuner_service.problem.parse import parse_problem
from tuner_service.records import Candidate, Module
from tuner_service.schemas.requests import LookupRequest, RevalidationRequest, SpecRequest
from tuner_service.settings import Settings
from tuner_service.store import export, listing

RELEASE = "5436536"
PROBLEMS = {line["problem"].get("name"): line["problem"] for line in exported("problem", RELEASE)}
UNSAFE = {"with a reserve", "alone", "bundled"}


def restored(url):
    restore(url, release=RELEASE)
    return Service(Settings())


def imported(url):
    service = Service(Settings())
    import_file(service.database, HERE / RELEASE / "export.jsonl.gz", "export")
    return service


@pytest.fixture(params=[restored, imported])
def upgraded(request, database_url):
    opened = request.param(database_url)
    yield opened
    opened.database.close()


def found(service, name, **fields):
    asked = LookupRequest(problems=[PROBLEMS[name]], target="znver3", entries=True, **fields)
    return service.lookup(asked).results[0]


def test_all_is_listed_and_exported_and_only_the_safe_is_served(upgraded):
    service = upgraded
    with service.database.snapshot() as db:
        today = list(map(json.loads, export.lines(db)))
        listed = listing.page(db, listing.WinnerFilter()).items
    for kind in "target", "problem", "job", "batch", "trial", "winner":
        old = exported(kind, RELEASE)
        missed = [line for line in old if line.get("state") == "cancelled"]
        assert len(missed) == 2 * (kind == "job")
        for line in missed:
            line |= {"state": "out_of_budget", "error": None}
        assert within([line for line in today if line.get("type") == kind], old) == old
    assert len(listed) == sum(line["current"] for line in exported("winner", RELEASE))
    assert {winner.name for winner in listed if winner.unsafe} == UNSAFE

    for winograd in True, False:
        reserve = found(service, "with a reserve", winograd=winograd).winner
        assert (reserve.reserve, reserve.knobs["algorithm"]) == (True, "direct")
    assert found(service, "alone").match == found(service, "bundled").match == "none"
    assert found(service, "integers").winner.knobs["algorithm"] == "winograd"
    spec = service.spec(SpecRequest(target="znver3", entries=True))
    assert spec.winners == 4
    for each in (winner for winner in listed if winner.unsafe):
        assert set(service.winner(each.id).entries).isdisjoint(spec.entries)
    again = service.revalidate(RevalidationRequest(target="znver3", scope="stale"))
    assert {job.name for job in again.jobs} >= UNSAFE


def test_a_results_file(database_url):
    service, name = Service(Settings()), f"{RELEASE}/cpu.json"
    added = import_file(service.database, HERE / name, name)
    assert (added["winner"], added["trial"]) == (1, len(load(name)["runs"][0]["trials"]))
    assert found(service, "bundled").match == "none"


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_the_served_winners_still_build_and_apply(database_url):
    service = restored(database_url)
    target = service.target("znver3").to_record()
    for name in "with a reserve", "integers":
        candidate = Candidate({}, tuple(found(service, name).winner.entries))
        assert isinstance(build(emit(parse_problem(PROBLEMS[name])), target, candidate), Module)
