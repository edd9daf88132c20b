import gzip
import json

import pytest

from tests.store.fixtures import shared_postgres
from tests.store.samples import TARGET, count, store_winner, submit, trial, winner
from tests.store.transfer import import_file
from tests.support import SMALL, conv, tuner, tuner_in_process
from tuner_service.backends import make_target
from tuner_service.errors import InputError
from tuner_service.records import Choice
from tuner_service.store import export, tables, transitions, trials, winners
from tuner_service.store.database import Database
from tuner_service.tuning.standalone import RESULTS_HEADER


def exported(database):
    with database.snapshot() as db:
        return "".join(export.lines(db))


@pytest.fixture
def filled(service):
    batch = submit(service, 1, 2, name="Friday \u2603")
    with service.database.write() as db:
        for job in batch.jobs:
            trials.add(db, job.id, trial(), 1.0)
            trials.add(db, job.id, trial(status="crash", timing=None, message="line\nbreak"), 2.0)
        transitions.cancel(db, [job.id for job in batch.jobs])
    store_winner(service, conv(name="stem"), created_at=100.0)
    store_winner(service, conv(), winner(3.0), created_at=200.0)
    service.store_choice(TARGET, Choice("0f", "block \u2603", 3, {"a1": {"band": 2}}, 1.1))
    return service


@pytest.fixture
def empty(tmp_path):
    return Database(f"sqlite:///{tmp_path / 'other.db'}")


def load(database, tmp_path, data):
    (path := tmp_path / "export.jsonl").write_bytes(
        data.encode() if isinstance(data, str) else data
    )
    return import_file(database, path, path.name)


def test_it_moves_to_postgresql_and_a_second_import_changes_nothing(filled, tmp_path):
    text, there = exported(filled.database), Database(shared_postgres().new_database())
    added = load(there, tmp_path, text)
    counts = {"target": 1, "problem": 2, "job": 2, "batch": 1, "trial": 4, "winner": 2}
    assert added == counts | {"choice": 1}
    assert sorted(exported(there).splitlines()) == sorted(text.splitlines())
    before = exported(there)
    assert load(there, tmp_path, text).total() == 0
    assert exported(there) == before
    there.close()


def test_an_imported_older_winner_becomes_a_rival(filled, empty, tmp_path):
    load(empty, tmp_path, exported(filled.database))
    with empty.write() as db:
        db.execute(tables.entries.delete())
        db.execute(tables.winners.delete())
        won = winner(7.0)
        winners.merge(db, [(winners.row_of(conv(), TARGET, won, 150.0), won)])
    load(filled.database, tmp_path, exported(empty))
    assert filled.winner(won.id).rival
    with filled.database.read() as db:
        assert winners.current(db, TARGET.id, [conv().key])[conv().key].speedup == 3.0


def test_an_unfinished_job_arrives_cancelled_and_is_completed_later(service, empty, tmp_path):
    job = submit(service).jobs[0]

    def state_after_import():
        load(empty, tmp_path, exported(service.database))
        with empty.read() as db:
            return db.execute(tables.jobs.select()).one().state

    assert state_after_import() == "cancelled"
    with service.database.write() as db:
        transitions.claim(db, job.id, "worker")
        transitions.end(db, job.id, "worker", "failed", error="no memory")
    assert state_after_import() == "failed"


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
class TestFiles:
    @pytest.mark.parametrize(
        "saved",
        [
            lambda text: text.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
            lambda text: text.encode("utf-16"),
            lambda text: gzip.compress(text.encode()),
            lambda text: gzip.compress(f"\n{text}".encode("utf-16")),
        ],
    )
    def test_however_it_was_saved(self, filled, empty, tmp_path, saved):
        assert load(empty, tmp_path, saved(exported(filled.database)))["winner"] == 2

    @pytest.mark.parametrize(
        ("damage", "cause"),
        [
            (lambda t: t[:-40], r"jsonl:14: Invalid JSON"),
            (lambda t: t.replace('{"type":"end"}\n', ""), "cut short"),
            (lambda t: t.replace('"version": 1', '"version": 2'), "version 2"),
            (lambda t: t.replace('"median_us":100.0', '"median_us":0'), ":12: winner.*timing"),
            (lambda t: t.replace('"median_us":50.0', '"median_us":"x"'), "timing.median_us"),
            (lambda t: t.replace('"batch":2', '"batch":3'), "is not the key"),
            (lambda t: t.replace("Test Card", "Other"), "target_id: no earlier line"),
            (lambda t: t.replace("rocm-target=gfx942", "llvmcpu-system-linker-path=x"), "linker"),
        ],
    )
    def test_a_bad_line_is_named_and_nothing_is_stored(
        self, filled, empty, tmp_path, damage, cause
    ):
        before = exported(empty)
        with pytest.raises(InputError, match=cause):
            load(empty, tmp_path, damage(exported(filled.database)))
        assert exported(empty) == before

    def test_the_commands(self, filled, tmp_path, monkeypatch):
        tuner("export", tmp_path / "all.jsonl")
        monkeypatch.setenv("TUNER_DATABASE_URL", f"sqlite:///{tmp_path / 'other.db'}")
        added = tuner("import", "-", "--json", input=(tmp_path / "all.jsonl").read_text())
        assert json.loads(added.stdout)["trial"] == 4
        refused = tuner("import", "-", input="hello", check=False)
        assert (refused.returncode, "neither" in refused.stderr) == (2, True)


@pytest.mark.thorough(keep=1)
def test_pruning_spares_recent_and_live_jobs_and_all_winners(filled):
    live = submit(filled, 3).jobs[0]
    with filled.database.write() as db:
        trials.add(db, live.id, trial(), 1.0)
        old = tables.jobs.c.problem_key == conv().key
        db.execute(tables.jobs.update().where(old).values(finished_at=1000.0))
    assert "delete 2 trials" in tuner_in_process("prune", "--older-than", 30, "--dry-run").stdout
    assert "Deleted 2 trials" in tuner_in_process("prune", "--older-than", 30).stdout
    assert (count(filled, tables.trials), count(filled, tables.winners)) == (3, 2)


def test_a_results_file_is_stored_like_any_run_and_only_once(service, tmp_path):
    runs = [
        {"problem": SMALL, "trials": [trial().to_json()], "winner": winner().to_json()},
        {"problem": SMALL | {"batch": 2}, "trials": [], "winner": None},
    ]
    text = json.dumps(RESULTS_HEADER | {"target": TARGET.to_json(), "runs": runs})
    with pytest.raises(InputError, match="impossible timing"):
        load(service.database, tmp_path, text.replace('"median_us": 100.0', '"median_us": 0'))
    assert load(service.database, tmp_path, text)["winner"] == 1
    assert load(service.database, tmp_path, text).total() == 0
    (batch,) = service.batches().items
    won, lost = service.batch(batch.id).jobs
    assert (won.result.current, won.progress.trials, lost.state) == (True, 1, "failed")


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_each_back_ends_own_flags_are_imported(service, tmp_path):
    made = [make_target(arch, "Some Model") for arch in ("gfx942", "sm_90", "vulkan", "znver4")]
    for target in made:
        store_winner(service, conv(), target=target)
    (path := tmp_path / "all.jsonl").write_text(exported(service.database))
    other = Database(f"sqlite:///{tmp_path / 'other.db'}")
    assert import_file(other, path, "all.jsonl")["winner"] == len(made)
    path.write_text(path.read_text().replace("backward-data-conv-pipeline", "another-pass"))
    with pytest.raises(InputError, match="is not accepted"):
        import_file(other, path, "all.jsonl")
