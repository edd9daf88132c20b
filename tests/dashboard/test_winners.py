import io
import random
import re
import zipfile
from dataclasses import replace

import pytest
from fastapi.testclient import TestClient

from tests.dashboard.support import Reader, queue, rows_of, run
from tests.released.files import exported, restore
from tests.store.samples import OLDER, TARGET, store_winner, trial, winner
from tests.support import SMALL, conv, tuner
from tuner_service.api.app import create_app
from tuner_service.dashboard import downloads, winners
from tuner_service.importers import miopen_command
from tuner_service.jobs.service import Service
from tuner_service.records import DEFAULT, Timing
from tuner_service.schemas.requests import BatchRequest
from tuner_service.settings import Settings

TIMES = "\N{MULTIPLICATION SIGN}"


@pytest.fixture
def stored(service):
    slow = replace(winner(signature="b"), baseline=Timing(3000, 1, 9), best=Timing(2000, 1, 9))
    store_winner(service, conv(name="a"), winner(4.0, "a"), created_at=1)
    store_winner(service, conv(name="b", direction="wgrad"), slow, created_at=2)
    store_winner(service, conv(name="c", dtype="f16"), winner(2.0, "c"), OLDER, created_at=3)


def test_a_selection_is_the_same_in_the_page_and_in_the_csv(http, stored):
    for query, names in {
        "": "acb",
        "order=asc": "bca",
        "sort=saved": "bac",
        "sort=newest": "cba",
        "direction=wgrad": "b",
        "dtype=f16": "c",
        "stale=true": "c",
        "stale=false&search=&dtype=": "ab",
        f"target={OLDER.id}": "c",
        "search=K3x3+fwd": "ac",
    }.items():
        assert Reader(http.get(f"/winners?{query}")).names("Winners", "Problem") == list(names)
        assert [row["name"] for row in rows_of(http.get(f"/winners.csv?{query}"))] == list(names)
    assert "No winner fits" in Reader(http.get("/winners?search=%25%00")).text


def test_a_search_knows_later_names_and_takes_types_and_sizes_whole(http, service):
    first = conv(name="stem_f16", dtype="f16")
    store_winner(service, first, winner(3.0))
    store_winner(service, conv(name="head_bf16", dtype="bf16", batch=16, input_size=110))
    queue(service, SMALL | {"dtype": "f16", "name": "Später/conv3x3"})
    for words, names in {
        "SPÄT k3x3": ["stem_f16"],
        "conv3 tem": ["stem_f16"],
        "f16": ["stem_f16"],
        "bf16": ["head_bf16"],
        "n1": ["stem_f16"],
        "10x10": ["stem_f16"],
        "10x1": [],
        "3x3 k3 8>16": ["stem_f16", "head_bf16"],
        first.key[:6]: ["stem_f16"],
        first.key[9:13]: [],
    }.items():
        assert [row["name"] for row in rows_of(http.get(f"/winners.csv?search={words}"))] == names


def test_pages_cover_the_list_and_end_at_the_last(http, service, stored, monkeypatch):
    monkeypatch.setattr(winners, "PAGE", 2)
    shown = [Reader(http.get(f"/winners?page={number}")) for number in (1, 2, 10**30)]
    assert [each.names("Winners", "Problem") for each in shown] == [["a", "c"], ["b"], ["b"]]
    assert "3 to 3 of 3" in shown[1].text
    store_winner(service, conv(name="d", batch=2), winner(1.2))
    assert Reader(http.get("/winners?page=2")).names("Winners", "Problem") == ["b", "d"]


def test_the_longest_name_fits_the_index_and_is_found(http, service):
    name = "".join(map(chr, random.Random(0).sample(range(0x20000, 0x2A000), 500)))
    steps = [{"op": "leaky_relu", "alpha": 0.1}] * 16
    store_winner(service, conv(name=name, epilogue=steps))
    assert Reader(http.get(f"/winners?search={name[:9]}")).names("Winners", "Problem") == [name]


def test_the_overview_counts_current_winners_only(http, service, stored):
    store_winner(service, conv(name="a"), winner(60.0), created_at=0.5)
    response = http.get("/")
    assert f"Winners 3 on 2 targets Median speedup 2.00{TIMES}" in Reader(response).text
    assert "0 from 1.25, 1 from 1.5, 1 from 2, 1 from 3, 0 from 5" in response.text
    assert Reader(response).column("Targets", "Winners") == ["2", "1"]


def test_a_cell_is_never_a_formula(http, service):
    names = {
        "=1+1": "'=1+1",
        "+1": "'+1",
        "-1": "'-1",
        "@SUM(A1)": "'@SUM(A1)",
        "a;=1": "a;'=1",
        'côté, "b"-1': 'côté, "b"-1',
    }
    for size, name in enumerate(names, 1):
        store_winner(service, conv(batch=size, name=name), created_at=size)
    rows = rows_of(http.get("/winners.csv?sort=newest&order=asc"))
    assert [row["name"] for row in rows] == list(names.values())
    assert {row["speedup_over"] for row in rows} == {"IREE's default"}
    assert not any("'" in row[name] for row in rows for name in ("notation", "knobs", "problem"))
    assert (float(rows[0]["baseline_us"]), float(rows[0]["speedup"])) == (200, 2)
    assert float(rows[0]["gflop_per_s"]) == pytest.approx(conv().flops / 100e-6 / 1e9)


def test_a_spec_holds_the_selection_of_one_target(http, stored, monkeypatch):
    archive = zipfile.ZipFile(io.BytesIO(http.get("/spec.zip?direction=wgrad").content))
    same = http.get(f"/v1/spec?target={TARGET.id}&key={conv(direction='wgrad').key}").json()
    assert archive.read("spec.mlir").decode() == same["files"]["spec.mlir"]
    assert archive.read("flags.txt").decode().split() == same["flags"]
    assert http.get("/spec.zip").status_code == 409
    assert http.get("/spec.zip?dtype=i8").status_code == 404
    monkeypatch.setattr(downloads, "MAX_PROBLEMS", 1)
    assert "narrow the selection" in http.get("/spec.zip?stale=false").text


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_batchs_spec_warns_of_a_faulty_default_without_a_winner(http, service):
    batch = service.submit(BatchRequest(problems=[SMALL], target="gfx90a"))
    generator = service.target("gfx90a").generator
    wrong = trial(knobs=DEFAULT.knobs, status="wrong_result", timing=None, generator=generator)
    run(service, batch.jobs[0].id, [wrong])
    archive = zipfile.ZipFile(io.BytesIO(http.get(f"/batches/{batch.id}/spec.zip").content))
    assert "no winner that applies, and IREE's default" in archive.read("warnings.txt").decode()


def test_a_problem_shows_its_winner_its_history_and_other_targets(http, service):
    won = replace(winner(4.0), default_config={"pipeline": "Plain", "workgroup": [1, 2]})
    earlier = store_winner(service, conv(), winner(3.0), created_at=1)
    store_winner(service, conv(), won, created_at=2)
    store_winner(service, conv(), winner(9.0), OLDER, created_at=3)
    path = f"/problems/{conv().key}"
    shown = Reader(http.get(path))
    assert "Default 400 µs 576 MFLOP/s Winner 100 µs 2.30 GFLOP/s" in shown.text
    assert miopen_command(conv()) in shown.text
    assert "All 1,600 output elements" in shown.text and won.evidence.applied[0] in shown.text
    assert shown.tables["Default against winner"][3:] == [
        ["pipeline", "Plain", "Sample"],
        ["workgroup", "[1, 2]", "\N{EN DASH}"],
        ["tile", "\N{EN DASH}", "8"],
    ]
    assert shown.column("History", "Speedup") == [f"4.00{TIMES}", f"3.00{TIMES}"]
    assert shown.column("Other targets", "Standing") == ["stale"]
    assert "Stale:" in Reader(http.get(f"{path}?target={OLDER.id}")).text
    assert "not the one that is served" in Reader(http.get(f"{path}?winner={earlier.id}")).text
    assert http.get(f"{path}?winner=nope").status_code == 404


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_replaced_winners_page_builds_that_winner(http, service):
    earlier = store_winner(service, conv(), winner(3.0), created_at=1)
    store_winner(service, conv(), winner(4.0), created_at=2)
    page = http.get(f"/problems/{conv().key}?winner={earlier.id}")
    reproduce, _, tune = Reader(page).text.partition("Reproduce")[2].partition("Tune it again")
    assert "tuner tune" not in reproduce
    assert "No live worker serves" in tune and "Start tuner worker" in tune
    written = tuner(*re.search(r"tuner (spec .*?) -o", reproduce)[1].split()).stdout
    archive = http.get(re.search(r'href="([^"]*/spec.zip)"', page.text)[1]).content
    assert written == zipfile.ZipFile(io.BytesIO(archive)).read("spec.mlir").decode()
    assert "config 3.0" in written and "config 4.0" not in written


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_the_first_releases_winners_name_the_markers_of_their_specs(database_url):
    restore(database_url)
    app = create_app(service := Service(Settings()))
    http, checked = TestClient(app, base_url="http://127.0.0.1"), 0
    for line in exported("winner"):
        won = service.winner(line["winner"]["id"])
        spec = http.get(f"/v1/spec?winner={won.id}")
        assert spec.status_code == (422 if won.unsafe else 200)
        if won.entries and not won.unsafe:
            page = Reader(http.get(f"/problems/{won.key}?winner={won.id}")).text
            markers = set(re.findall(r"tuned_[0-9a-f]{16}", page))
            assert markers == set(re.findall(r"tuned_[0-9a-f]{16}", spec.text))
            checked += len(markers)
    assert checked
    service.database.close()
