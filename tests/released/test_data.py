"""The release's databases, exports and results files open whole."""

import json

import pytest

from tests.released.files import HERE, exported, load, restore, within
from tests.store.transfer import import_file
from tests.support import SMALL
from tuner_service.backends import build, make_target
from tuner_service.compiler.emit import emit
from tuner_service.jobs import liveness
from tuner_service.jobs.service import Service
from tuner_service.problem.parse import parse_problem
from tuner_service.records import Candidate, Module
from tuner_service.schemas.requests import (
    BatchRequest,
    LookupRequest,
    RevalidationRequest,
    SpecRequest,
)
from tuner_service.settings import Settings
from tuner_service.store import export, listing

PROBLEMS = {line["key"]: line["problem"] for line in exported("problem")}
WINNERS = exported("winner")


def assert_whole(service, *kinds):
    with service.database.snapshot() as db:
        today = list(map(json.loads, export.lines(db)))
    for kind in kinds:
        old, new = exported(kind), [line for line in today if line.get("type") == kind]
        for line in old + new if kind == "winner" else ():
            # They are served under today's matchers.
            candidate = line["winner"]["candidate"]
            candidate["entries"] = [entry["signature"] for entry in candidate["entries"]]
        assert within(new, old) == old
    for line in WINNERS:
        asked = LookupRequest(problems=[PROBLEMS[line["problem_key"]]], target=line["target_id"])
        (found,) = service.lookup(asked).results
        won = service.winner(line["winner"]["id"])
        assert (won.default_status, won.settled, won.generator) == ("ok", True, 0)
        assert won.unsafe == (won.knobs.get("algorithm") == "winograd")
        assert (found.match, found.winner and found.winner.id) == (
            ("none", None) if won.unsafe else ("exact", won.id)
        )


def test_keys_are_unchanged():
    assert [parse_problem(problem).key for problem in PROBLEMS.values()] == list(PROBLEMS)


def test_a_database(released):
    assert_whole(released, "target", "problem", "job", "batch", "trial", "winner")
    with released.database.read() as db:
        (named,) = listing.page(db, listing.WinnerFilter(search="später")).items
    assert named.name == "stem"
    (queued,) = [batch for batch in released.batches().items if batch.state == "queued"]
    assert released.cancel_batch(queued.id).progress.cancelled == queued.progress.total


def test_a_gpu_target_has_a_successor(released):
    old = released.target("gfx942")
    new = make_target(old.arch, f"{old.model} (304 units)")
    liveness.register(released, new, "hip://0", local=False)
    won = {line["problem_key"] for line in WINNERS if line["target_id"] == old.id}
    asked = LookupRequest(problems=[PROBLEMS[key] for key in won], target="gfx942")
    assert {result.match for result in released.lookup(asked).results} == {"stale"}
    assert released.target("gfx942").queued == old.queued > 0
    assert {j.key for j in released.revalidate(RevalidationRequest(target="gfx942")).jobs} == won


def test_a_job_that_failed_with_its_default_says_so(database_url):
    job = next(line["id"] for line in exported("job") if line["trials"] and line["kind"] == "tune")
    restore(
        database_url,
        f"UPDATE jobs SET state = 'failed', winner_id = NULL WHERE id = '{job}';"
        f"UPDATE trials SET status = 'wrong_result' WHERE job_id = '{job}' AND number = 1;",
    )
    assert Service(Settings()).job(job).progress.default_status == "wrong_result"


def test_a_repeated_request_still_gets_its_batch(released):
    request = BatchRequest(problems=[SMALL | {"name": "Später"}], target="znver3")
    assert released.submit(request, "once").id in [line["id"] for line in exported("batch")]


def test_an_export(database_url):
    service = Service(Settings())
    added = import_file(service.database, HERE / "export.jsonl.gz", "export")
    assert (added["job"], added["batch"]) == (len(exported("job")), len(exported("batch")))
    assert_whole(service, "target", "problem", "batch", "trial", "winner")


@pytest.mark.parametrize("name", ["gfx942.json", "sm_80.json"])
def test_a_results_file(database_url, name):
    service, results = Service(Settings()), load(name)
    added = import_file(service.database, HERE / name, name)
    assert added["trial"] == sum(len(run["trials"]) for run in results["runs"])
    found = service.lookup(LookupRequest(problems=[run["problem"] for run in results["runs"]]))
    assert found.target == results["target"]["id"]
    for result, run in zip(found.results, results["runs"], strict=True):
        assert result.winner.id in [line["winner"]["id"] for line in WINNERS]
        assert result.winner.best_us == run["winner"]["best"]["median_us"]


def test_an_import_upgrades_entries_as_the_migration_does(released, tmp_path):
    other = Service(Settings(data_dir=tmp_path / "other", database_url=None))
    import_file(other.database, HERE / "export.jsonl.gz", "export")
    for line in WINNERS:
        migrated, imported = (each.winner(line["winner"]["id"]) for each in (released, other))
        stored = Candidate.from_json(line["winner"]["candidate"]).entries
        assert imported.entries == migrated.entries != list(stored)


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_every_winner_still_builds_and_applies(released):
    for line in (each for each in WINNERS if not released.winner(each["winner"]["id"]).unsafe):
        target, key = released.target(line["target_id"]), line["problem_key"]
        spec = released.spec(SpecRequest(target=target.id, keys=[key], entries=True))
        assert len(spec.entries) == len(line["winner"]["candidate"]["entries"])
        candidate = Candidate({}, tuple(spec.entries))
        built = build(emit(parse_problem(PROBLEMS[key])), target.to_record(), candidate)
        assert isinstance(built, Module), (target.id, built.status, built.message)
