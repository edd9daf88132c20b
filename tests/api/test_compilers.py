"""Lookups and specs, as a compiler asks for them."""

import json

import pytest

from tests.store.samples import OLDER, TARGET, store_winner, winner
from tests.support import SMALL, conv, tuner
from tuner_service.backends import build, isolated, make_space, make_target
from tuner_service.compiler.emit import emit
from tuner_service.jobs import lookup
from tuner_service.records import Candidate, Entry, Module
from tuner_service.store import targets

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def post(http, route, **body):
    answer = http.post(f"/v1/{route}", json=body)
    assert answer.is_success, answer.text
    return answer.json()


def matches(found):
    return [result["match"] for result in found["results"]]


def test_the_entries_of_a_read_file_can_be_looked_up(http, service):
    store_winner(service, conv())
    text = json.dumps([SMALL, *[SMALL | {"in_channels": 2}] * 3])
    entries = http.post("/v1/problems", files={"file": text.encode()}).json()["problems"]
    found = post(http, "lookup", problems=entries, tune_missing=True)
    assert matches(found) == ["exact", "none"]
    assert [job.count for job in service.batch(found["batch"]).jobs] == [3]
    assert post(http, "spec", problems=entries)["winners"] == 1
    refused = http.post("/v1/lookup", json={"problems": [entries[0] | {"cuont": 1}]})
    assert (refused.status_code, "problems[0]: cuont" in refused.text) == (422, True)


def test_a_prediction_serves_until_there_is_a_winner(http, service):
    with service.database.write() as db:
        targets.save(db, target := make_target("znver4", "Some Model"))
    asked = {"problems": [SMALL], "target": target.id, "accept": "predicted", "entries": True}
    found = post(http, "lookup", **asked, nearest=False, tune_missing=True)
    (result,), space = found["results"], make_space(conv(), target)
    guess = result["winner"]
    assert (result["match"], guess["status"], guess["best_us"]) == ("predicted", "unmeasured", None)
    assert guess["knobs"] == space.points[0]
    spec = post(http, "spec", **asked, tune_missing=True)
    assert spec["unmeasured"] == {conv().key: "predicted"}
    assert [job.id for job in service.batch(spec["batch"]).jobs] == [result["job"]]
    candidate = Candidate(guess["knobs"], tuple(Entry(**each) for each in spec["entries"]))
    assert candidate.entries and isinstance(build(emit(conv()), target, candidate), Module)

    store_winner(service, conv(), winner(**space.points[1]), target)
    assert post(http, "spec", **asked, tune_missing=True)["unmeasured"] == {}
    asked["problems"] = [SMALL, SMALL | {"batch": 2}]
    assert matches(post(http, "lookup", **asked)) == ["exact", "nearest"]
    assert matches(post(http, "lookup", **asked | {"accept": "stale"})) == ["exact", "none"]


def test_accepting_only_exact_winners_leaves_out_a_stale_one(http, service):
    store_winner(service, conv(), target=OLDER)
    for accept, match in ("exact", "none"), ("stale", "stale"):
        found = post(http, "lookup", problems=[SMALL], target=TARGET.id, accept=accept)
        assert matches(found) == [match]


def test_one_request_predicts_a_whole_model_for_a_bare_architecture(http, monkeypatch):
    monkeypatch.setattr(lookup, "MAX_ADAPTED", 1)
    monkeypatch.setattr(lookup, "MAX_PREDICTED", 3)
    monkeypatch.setattr(isolated, "_SHARE", 2)
    layers = [SMALL | {"batch": size} for size in (1, 2, 3, 4)]
    found = post(http, "lookup", problems=layers, target="znver4", accept="predicted")
    assert matches(found) == ["predicted"] * 3 + ["none"]
    assert found["warnings"] == ["1 more misses get no kernel: one request makes only 3"]
    spec = post(http, "spec", problems=layers[:1], target="znver4", accept="predicted")
    command = tuner("spec", json.dumps(layers[0]), "--target=znver4", "--accept=predicted")
    assert (command.stdout, "unmeasured" in command.stderr) == (spec["files"]["spec.mlir"], True)
