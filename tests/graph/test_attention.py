import pytest

from tests.graph import attentions
from tests.graph.interpreter import interpret
from tests.graph.sketch import Sketch, assert_close, run
from tuner_service.graph.ops import Attention, Layer, Transpose
from tuner_service.graph.planning import planned
from tuner_service.graph.reading import read_graph


def kinds_of(s, *outputs):
    graph = planned(read_graph(model := s.model(*outputs)))
    assert_close(interpret(graph, s.feed.values()), run(model, s.feed))
    return [type(node.op) for node in graph.nodes]


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("spelling", attentions.SPELLINGS)
def test_it_becomes_one_node(spelling):
    kinds = kinds_of(s := Sketch(), spelling(s))
    assert (kinds.count(Attention), kinds.count(Layer)) == (1, 0)
    assert (Transpose in kinds) == (spelling is attentions.across_channels_first)


@pytest.mark.parametrize("flaw", ["axis", "weights shown", "late scale", "filled", "constant"])
def test_what_only_looks_like_it_stays_products(flaw):
    q, k, v = attentions.heads(s := Sketch())
    scores = s("MatMul", q, k)
    if flaw == "late scale":
        scores = s("Mul", s("Add", scores, s.random(attentions.TOKENS)), 0.5)
    if flaw == "filled":
        scores = s("Where", attentions.CAUSAL, scores, 3.0)
    weights = s("Softmax", scores, axis=2 if flaw == "axis" else 3)
    result = s("MatMul", weights, s.random(attentions.TOKENS, 4) if flaw == "constant" else v)
    kinds = kinds_of(s, result, *[weights] * (flaw == "weights shown"))
    assert (kinds.count(Attention), kinds.count(Layer)) == (0, 2)


@pytest.mark.parametrize(("cross", "layers"), [(False, 1), (True, 2)])
def test_the_projections_of_one_source_are_one_layer(cross, layers):
    y = attentions.projected(s := Sketch(), cross=cross)
    assert kinds_of(s, y).count(Layer) == layers


def test_a_projection_that_is_a_result_too_stays_apart():
    y = attentions.projected(s := Sketch())
    keys = [node.output[0] for node in s.nodes if node.op_type == "Reshape"][1]
    assert kinds_of(s, y, keys).count(Layer) == 2
