"""Real failures of trials on an emulated GPU, as the pages show them."""

import pytest

from tests.dashboard.support import Reader, either_database
from tests.support import conv
from tuner_service import tune_model
from tuner_service.compiler.emit import emit_trial
from tuner_service.importers import Item
from tuner_service.tuning import toolchain

LAYER = {"batch": 2, "in_channels": 16, "out_channels": 32, "input_size": [4, 16], "kernel_size": 1}
LAYER |= {"padding": 0, "input_layout": "NHWC", "filter_layout": "OHWI", "output_layout": "NHWC"}
CAUSES = {
    "crash": "hipErrorIllegalAddress",
    "timeout": "took more than",
    "wrong result": "gave nan",
    "not applied": "the compiler did not use it",
}


@either_database
@pytest.mark.thorough(keep=1)
def test_each_kind_of_failure_is_shown_with_its_cause(emulated, http, monkeypatch):
    emulated("gfx942", inject={2: "fault", 3: "skip", 4: "hang"})
    build, others = toolchain.build, [emit_trial(conv(**LAYER | {"in_channels": 8}))]

    def once_on_another_op(source, target, candidate, **options):
        """The emulator cannot make the compiler ignore a spec, but an op that it misses does."""
        source = others.pop() if candidate.entries and others else source
        return build(source, target, candidate, **options)

    monkeypatch.setattr(toolchain, "build", once_on_another_op)
    (result,) = tune_model(Item(conv(**LAYER)), device="hip://0", budget=120, max_trials=8).results
    path = f"/jobs/{result.job.id}"
    shown = Reader(http.get(path))
    assert "4 failed" in shown.text
    for status, cause in CAUSES.items():
        assert f"{status} 1 trial #" in shown.text
        only = Reader(http.get(path, params={"status": status.replace(" ", "_")}))
        (row,) = only.column("Trials", "Status")
        assert row.startswith(status) and cause in row
    assert "Checked All 4,096" in Reader(http.get(f"/problems/{result.job.key}")).text
