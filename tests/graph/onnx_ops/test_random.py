"""Random graphs against ONNX Runtime. `benchmarks/onnx_random.py` builds thousands."""

import pytest

from tests.graph.onnx_ops import lowered, running
from tests.graph.onnx_ops.graphs import TOGETHER, joined, random_graph, sizes_of


def graphs_from(first, **options):
    return [random_graph(seed, **options) for seed in range(first, first + TOGETHER)]


@pytest.mark.parametrize("first", range(100, 200, TOGETHER))
def test_the_lowerings_keep_the_results(first):
    # ONNX Runtime computes the lowered model here, and its own maxima drop NaN.
    graphs = [graph for graph in graphs_from(first) if graph.draft.kind != "special"]
    model, calls = joined(graphs)
    found = lowered.results(lowered.lowered(model), [arguments for arguments, _ in calls])
    assert running.wrong(graphs, found, calls) == {}


@pytest.mark.parametrize("first", [0, 10, 20], ids=sizes_of)
@pytest.mark.thorough(keep=2)
def test_a_build_is_right(first):
    assert running.faults(graphs_from(first), accept="predicted") == {}


@pytest.mark.thorough
@pytest.mark.parametrize(("arch", "device"), [("sm_80", "cuda://0"), ("gfx942", "hip://0")])
@pytest.mark.parametrize("first", [30, 60], ids=sizes_of)
def test_a_build_for_a_gpu_is_right(emulated, arch, device, first):
    emulated(arch)
    assert running.faults(graphs_from(first), device, accept="predicted") == {}


@pytest.mark.thorough(keep=1)
@pytest.mark.parametrize("first", [3000, 3010, 3020], ids=sizes_of)
def test_a_build_for_nvidia_is_right_in_f16(emulated, first):
    emulated("sm_80")
    assert running.faults(graphs_from(first, halves=1), "cuda://0", accept="predicted") == {}


@pytest.mark.thorough(keep=1)
@pytest.mark.parametrize("seed", [2074, 2086, 2091, 2134, 2177])
def test_what_iree_gets_wrong_on_a_gpu_is_avoided(emulated, seed):
    """A padded 1-D convolution, fused paddings, a gather of sums, and a scatter into a result."""
    emulated("sm_80")
    assert running.faults([random_graph(seed)], "cuda://0") == {}
