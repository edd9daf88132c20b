from contextlib import contextmanager

import pytest
import torch
from torch import nn

from tests.build.winners import first_winner, store
from tests.torch_backend.twins import HERE
from tuner_service import cache
from tuner_service.backends.cpu import device
from tuner_service.backends.devices import attach
from tuner_service.errors import InputError
from tuner_service.problem.parse import parse_problem
from tuner_service.settings import load_settings
from tuner_service.torch_backend import EagerWarning, backend, graph, keys


@torch.no_grad()
def test_a_build_is_reused_until_anything_changes(builds, monkeypatch):
    model, x = nn.Sequential(nn.Conv2d(4, 8, 3), nn.LeakyReLU(0.1)), torch.randn(1, 4, 6, 6)

    def start(x=x, **options):
        """As a new process does."""
        torch.compiler.reset()
        got = torch.compile(model, backend=backend, options=HERE | options)(x)
        torch.testing.assert_close(got, model(x), atol=1e-4, rtol=0)

    def refuse(*_):
        raise InputError("it would be built again")

    @contextmanager
    def missing():
        with monkeypatch.context() as patch, pytest.warns(EagerWarning, match="built again"):
            patch.setattr(graph, "functional", refuse)
            yield patch

    start()
    # These two are too small for the comparison with PyTorch to notice.
    with missing() as patch:
        patch.setitem(model[0]._parameters, "bias", nn.Parameter(model[0].bias + 1e-6))
        start()
    with missing() as patch:
        patch.setattr(model[1], "negative_slope", 0.100001)
        start()
    with missing() as patch:
        patch.setattr(cache, "_release", lambda: "the next")
        start()
    for options in {"winograd": False}, {"total_budget": 1}, {"cache_gb": 0}:
        with missing():
            start(**options)
    with missing() as patch:
        patch.setattr(device, "cpu_info", lambda field: "Another CPU")
        start()
    with missing():
        start(x.contiguous(memory_format=torch.channels_last))
    start(torch.randn_like(x))
    assert len(builds) == 1
    layer, target = parse_problem(builds[0].problems[0]), attach("local-sync").target
    store(layer, first_winner(layer, target), target)
    with missing():
        start()
    assert (load_settings().data_dir / "torch").stat().st_mode & 0o077 == 0


def test_a_function_of_the_users_own_gives_no_key():
    def own(x):
        return x

    for function, is_known in (torch.relu, True), (own, False):
        nodes = torch.fx.Graph()
        nodes.output(nodes.call_function(function, (nodes.placeholder("x"),)))
        assert bool(keys.graph_key(torch.fx.GraphModule({}, nodes), {})) == is_known


def test_a_flags_file_counts_by_its_content(tmp_path):
    (spec := tmp_path / "spec.mlir").write_text("one")
    before = keys.files_key(flags := [f"--library={spec}@entry"])
    spec.write_text("two")
    assert keys.files_key(flags) != before
