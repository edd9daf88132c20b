"""What the commands say beside a winner's figures."""

import json
from contextlib import closing
from dataclasses import replace

from tests.build.winners import first_winner, model_of, store
from tests.support import conv, tuner_in_process
from tuner_service.backends import backend_of
from tuner_service.backends.devices import attach
from tuner_service.connection import open_database
from tuner_service.records import Finalist, Timing

HERE = "--device", "local-sync"
BASELINE = "the baseline and the speedup refer to the first right candidate"
PROBLEM = conv(in_channels=32, out_channels=32)


def test_a_faulty_default_is_explained_and_finalists_listed(tmp_path):
    target, path = attach("local-sync").target, model_of(PROBLEM, tmp_path)
    facts = {"default_status": "wrong_result", "generator": backend_of(target).generator}
    won = first_winner(PROBLEM, target, lambda k: k.get("algorithm") == "winograd", **facts)
    field = ({"a": 1}, won.baseline), ({"a": 2}, won.best), ({"a": 3}, Timing(1.5, 0, 5))
    store(PROBLEM, replace(won, finalists=tuple(Finalist(*each) for each in field)), target)
    tuned = tuner_in_process("tune", path, *HERE, "--json")
    (entry,) = json.loads(tuned.stdout)
    assert entry.items() >= (facts | {"settled": True}).items()
    status = tuner_in_process("status", entry["job"]).stdout
    for said in tuned.stderr, status:
        assert BASELINE in said
    assert "tuned (stored), default wrong" in status
    rows = [" ".join(line.split()) for line in status.splitlines()[-3:]]
    assert rows == [
        "baseline 2.00 us 0.00 us 5 a=1",
        "winner 1.00 us 0.00 us 5 a=2",
        "1.50 us 0.00 us 5 a=3",
    ]
    assert (
        "0 winners of" in tuner_in_process("spec", path, "--no-winograd", "--accept=exact").stderr
    )


def test_unsettled_and_older_winners_are_flagged_and_counted(tmp_path):
    target, path = attach("local-sync").target, model_of(conv(), tmp_path)
    older = backend_of(target).generator - 1
    facts = {"default_status": "compile_error", "settled": False, "generator": older}
    store(conv(), first_winner(conv(), target, **facts), target)
    overview = tuner_in_process("status").stdout
    assert "1 winner of an older generator" in overview
    assert "1 unsettled winner" in overview
    built = tuner_in_process("compile", path, *HERE, "-o", tmp_path / "m.vmfb", "--json")
    assert json.loads(built.stdout)[0].items() >= facts.items()
    assert f"did not compile, so {BASELINE}" in built.stderr
    assert "unsettled: the race did not fix the speedup" in built.stderr


def test_a_batch_says_that_it_waits_for_an_architectures_first_worker():
    done = tuner_in_process(
        "submit", json.dumps(conv().to_json()), "--target=gfx942", "--no-winograd"
    )
    assert "warning: no worker for gfx942 has started yet" in done.stderr
    with closing(open_database()) as service:
        assert service.batch(done.stdout.strip()).jobs[0].options.winograd is False
    assert "waiting for a worker" in tuner_in_process("status", done.stdout.strip()).stdout
