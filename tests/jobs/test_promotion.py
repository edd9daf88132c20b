"""Which winner serves after a race. The races' outcomes are given, and no kernel runs."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.store.samples import GENERATOR, OLDER, TARGET, store_winner, submit, trial, winner
from tests.store.transfer import import_file
from tests.support import SMALL, conv
from tuner_service import backends
from tuner_service.jobs import execution, liveness
from tuner_service.records import DEFAULT
from tuner_service.schemas.requests import LookupRequest, RevalidationRequest, SpecRequest
from tuner_service.store import export
from tuner_service.store.database import Database

WINOGRAD = {"pipeline": "ChannelsLast", "algorithm": "winograd"}
FOR_THE_DEFAULT = {"status": "default_wins", "candidate": DEFAULT}


@pytest.fixture
def race(service, monkeypatch):
    """Runs a job in which each race in turn ends with one of the outcomes."""
    me = liveness.register(service, TARGET, "hip://0", local=True)
    executor = execution.Executor(service, SimpleNamespace(target=TARGET), me)

    def run(batch, *outcomes, seen=(), emitted=(), meanwhile=lambda: None):
        left = list(outcomes)

        points = [each.knobs for each in emitted]
        space = SimpleNamespace(points=points, candidate=lambda k: emitted[points.index(k)])

        def schedule(tasks, device, budget_s, should_stop):
            (task,) = tasks
            run.given = task.history(space)
            meanwhile()
            for each in seen:
                task.on_trial(each)
            return [left.pop(0)]

        monkeypatch.setattr(execution, "schedule", schedule)
        executor.run(batch.jobs[0].id)
        job = service.job(batch.jobs[0].id)
        assert (job.state, job.error, left) == ("succeeded", None, [])
        return job

    return run


def unsettled(*speedup, **fields):
    return replace(winner(*speedup), settled=False, **fields)


def served(service, **fields):
    asked = LookupRequest(problems=[SMALL], target=TARGET.id, nearest=False, **fields)
    (result,) = service.lookup(asked).results
    return result.match, result.winner and result.winner.id


def revalidation(service, scope="stale"):
    return service.revalidate(RevalidationRequest(target=TARGET.id, scope=scope))


@pytest.mark.parametrize("outcome", [{}, FOR_THE_DEFAULT])
def test_an_undecided_race_leaves_the_settled_winner_and_is_run_again(service, race, outcome):
    settled, noisy = store_winner(service, conv(), winner(98.0)), unsettled(**outcome)
    job = race(submit(service, retune=True), noisy)
    assert (job.result.id, job.result.speedup) == (settled.id, 98)
    assert (job.unsettled.id, job.unsettled.settled) == (noisy.id, False)
    assert served(service) == ("exact", settled.id)
    assert race(revalidation(service), unsettled(**outcome)).verdict is None
    decided = race(submit(service), winner(90.0))
    assert (served(service), decided.unsettled) == (("exact", decided.result.id), None)
    assert submit(service).jobs[0].cached
    assert revalidation(service).jobs == []


@pytest.mark.parametrize(("status", "stays"), [("wrong_result", False), ("timeout", True)])
def test_a_broken_winner_goes_however_the_race_ends(service, race, status, stays):
    settled, noisy = store_winner(service, conv()), unsettled(**FOR_THE_DEFAULT)
    failure = trial(knobs=settled.candidate.knobs, status=status, timing=None)
    job = race(revalidation(service, "all"), noisy, seen=[failure])
    assert served(service) == ("exact", (settled if stays else noisy).id)
    assert job.verdict == (None if stays else "broken")


def test_an_unsettled_winner_serves_until_it_is_raced_again(service, race):
    first = race(submit(service), unsettled(5.0)).result
    assert served(service) == ("exact", first.id)
    assert service.target(TARGET.id).unsettled_winners == 1
    race(submit(service), unsettled(**FOR_THE_DEFAULT))
    race(revalidation(service), winner(4.0))
    assert [each.knobs for each in race.given.incumbents] == [first.knobs]
    assert service.target(TARGET.id).unsettled_winners == 0


def test_an_undecided_default_does_not_hide_a_stale_winner(service, race):
    old = store_winner(service, conv(), target=OLDER)
    job = race(revalidation(service), unsettled(**FOR_THE_DEFAULT), emitted=[old.candidate])
    assert job.verdict is None
    assert served(service) == ("stale", old.id)


def test_an_import_does_not_put_an_unsettled_winner_first(service, tmp_path):
    settled = store_winner(service, conv(), created_at=1.0)
    other = SimpleNamespace(database=Database(f"sqlite:///{tmp_path / 'other.db'}"))
    noisy = store_winner(other, conv(), unsettled(generator=7, default_status="compile_error"))
    with other.database.snapshot() as db:
        (path := tmp_path / "export.jsonl").write_text("".join(export.lines(db)))
    import_file(service.database, path, "export")
    assert served(service) == ("exact", settled.id)
    assert service.winner(noisy.id).rival
    assert service.winner(noisy.id).to_record() == noisy


def test_an_older_generator_is_served_but_neither_steers_nor_answers(service, race):
    past = [trial(generator=GENERATOR - 1), trial(generator=GENERATOR)]
    old = race(submit(service), replace(winner(), generator=GENERATOR - 1), seen=past).result
    assert (old.outdated, served(service)) == (True, ("exact", old.id))
    assert service.target(TARGET.id).outdated_winners == 1
    waiting = revalidation(service)
    assert len(waiting.jobs) == 1
    service.cancel_batch(waiting.id)
    race(submit(service), winner())
    assert [each.id for each in race.given.trials] == [past[1].id]
    assert [each.knobs for each in race.given.incumbents] == [old.knobs]
    assert service.target(TARGET.id).outdated_winners == 0


def test_a_direct_winner_serves_beside_a_winograd_one(service, race):
    fast = race(submit(service), winner(9.0, **WINOGRAD)).result
    assert served(service, winograd=False) == ("none", None)
    assert service.spec(SpecRequest(target=TARGET.id, winograd=False)).winners == 0
    direct = race(submit(service, winograd=False), winner(3.0)).result
    assert served(service) == ("exact", fast.id)
    assert served(service, winograd=False) == ("exact", direct.id)
    spec = service.spec(SpecRequest(target=TARGET.id, winograd=False, entries=True))
    assert spec.entries == service.winner(direct.id).entries
    assert submit(service, winograd=False).jobs[0].result.id == direct.id
    assert submit(service).jobs[0].result.id == fast.id
    race(submit(service, retune=True), winner(10.0, **WINOGRAD))
    assert served(service, winograd=False) == ("exact", direct.id)
    faster = race(submit(service, retune=True), winner(11.0)).result
    assert served(service, winograd=False) == ("exact", faster.id)
    assert not service.winner(direct.id).reserve


@pytest.mark.parametrize("target", [TARGET, OLDER])
def test_an_unsafe_winner_is_written_anew_and_yields_to_any_result(
    service, race, target, monkeypatch
):
    old = store_winner(service, conv(), replace(winner(9.0, **WINOGRAD), generator=1), target)
    assert served(service) == ("none", None)
    anew = replace(old.candidate, entries=winner(1.5).candidate.entries)
    monkeypatch.setattr(
        backends, "BACKENDS", [replace(backends.backend_of(TARGET), generator=GENERATOR + 1)]
    )
    job = race(submit(service), unsettled(candidate=anew), emitted=[anew])
    assert race.given.incumbents == [anew]
    assert served(service) == ("exact", job.result.id) != ("exact", old.id)
    assert not service.winner(old.id).rival


def test_a_shared_job_never_ends_with_winograd_for_one_who_ruled_it_out(service, race):
    submit(service, 2)
    assert not submit(service, 2, winograd=False).jobs[0].options.winograd
    fast, direct = winner(9.0, **WINOGRAD), winner(3.0)
    job = race(submit(service), fast, direct, meanwhile=lambda: submit(service, winograd=False))
    assert (job.result.id, served(service)) == (direct.id, ("exact", fast.id))


def test_a_job_says_that_its_default_is_wrong(service, race):
    seen = [trial(knobs=DEFAULT.knobs, status="wrong_result", timing=None), trial()]
    job = race(submit(service), replace(winner(), default_status="wrong_result"), seen=seen)
    assert (job.progress.default_status, job.progress.default_us) == ("wrong_result", None)
    assert job.result.default_status == "wrong_result"
