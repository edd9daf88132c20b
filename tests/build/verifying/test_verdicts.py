"""Right builds pass, and builds with an injected fault do not."""

import re
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from tests.build.verifying.test_reference import saved
from tests.build.winners import first_winner, store
from tests.compiler.entries import definitions, with_definitions
from tests.graph.quantized.test_plans import quantized_network
from tests.graph.sketch import Sketch
from tuner_service import compile_model
from tuner_service.backends.devices import attach
from tuner_service.build import building
from tuner_service.build.layers import planned_layers
from tuner_service.build.report import Refused
from tuner_service.build.verifying.closeness import gap
from tuner_service.build.verifying.expecting import expect
from tuner_service.build.verifying.layers import steps_of, write_probe
from tuner_service.build.verifying.reference import Reference
from tuner_service.errors import InputError
from tuner_service.process import isolation

VERIFY = {"device": "local-sync", "verify": True, "accept": "predicted"}


def with_fault(path, tensor, change):
    """A copy of the model in which one constant is changed."""
    model = onnx.load(path)
    (found,) = (each for each in model.graph.initializer if each.name == tensor)
    values = numpy_helper.to_array(found)
    found.CopyFrom(numpy_helper.from_array(np.asarray(change(values), values.dtype), tensor))
    onnx.save(model, copy := path.with_suffix(".faulty.onnx"))
    return copy


def inject(monkeypatch, tensor, change):
    """From now on the planner misreads that constant, in the model and in its probes."""

    def misreading(child, function, *arguments, call=isolation.Child.call, **options):
        if function.endswith(":plan_file"):
            arguments = with_fault(arguments[0], tensor, change), *arguments[1:]
        return call(child, function, *arguments, **options)

    monkeypatch.setattr(isolation.Child, "call", misreading)


def files(folder, *arrays):
    for place, array in enumerate(arrays):
        np.save(folder / f"{place}.npy", array)
    return [folder / f"{place}.npy" for place in range(len(arrays))]


def test_a_fault_beside_an_outlier_is_found_and_its_node_named(tmp_path, monkeypatch):
    s = Sketch()
    first = s("Relu", s.conv(s.input(1, 4, 12, 12), 8, 1, name="first"))
    offset = s("Add", s.conv(first, 8, 1, name="second"), 0.5, name="offset")
    tensor = s.weights[-1].name
    onnx.save(s.model(s("Neg", offset)), path := tmp_path / "m.onnx")
    s.feed["x0"][0, 0, 3, 3] = 1e7
    inject(monkeypatch, tensor, lambda value: value + 0.01)
    with pytest.raises(Refused) as refused:
        compile_model(path, tmp_path / "m.vmfb", inputs=files(tmp_path, s.feed["x0"]), **VERIFY)
    for part in "first node that departs is 'offset' (Add)", "--input", "--tolerance":
        assert part in str(refused.value)
    assert not (tmp_path / "m.vmfb").exists()


@pytest.mark.thorough
def test_a_wrong_winner_is_named_by_its_layer(tmp_path):
    s = Sketch()
    first = s("Relu", s.conv(s.input(1, 16, 6, 6), 16, name="first"))
    second = s("Relu", s("Add", s.conv(first, 16, 1, name="second"), first))
    onnx.save(s.model(s.conv(second, 16, name="third")), path := tmp_path / "m.onnx")
    target, conv = attach("local-sync").target, planned_layers(path, {}).items[1].conv
    winner = first_winner(conv, target)
    (entry,) = winner.candidate.entries
    wrong = re.sub(r"vector.fma (\S+), \S+,", r"vector.fma \1, \1,", definitions(entry), count=1)
    candidate = replace(winner.candidate, entries=(with_definitions(entry, wrong),))
    store(conv, replace(winner, candidate=candidate), target)
    with pytest.raises(Refused, match=r"together, are 'second' \(Conv\), 'Add"):
        compile_model(path, **VERIFY)


def amplifier(path):
    """The sine makes a rounding error of the product as large as the outputs."""
    s = Sketch()
    product = s("MatMul", s("Relu", s.input(8, 300)), s.random(300, 8))
    wave = s("Sin", s("Mul", product, 300.0))
    onnx.save(s.model(s("MatMul", wave, s.random(8, 8))), path)
    return path


def test_a_model_that_amplifies_rounding_is_judged_by_its_layers(tmp_path):
    (found,) = compile_model(amplifier(tmp_path / "m.onnx"), **VERIFY).comparisons
    assert (found.layers, found.reference) == (2, "ONNX Runtime")


@pytest.mark.thorough
def test_a_given_tolerance_holds_for_the_outputs(tmp_path):
    with pytest.raises(Refused, match=r"first node.*\(Sin\)"):
        compile_model(amplifier(tmp_path / "m.onnx"), tolerance=1e-4, **VERIFY)
    assert compile_model(tmp_path / "m.onnx", tolerance=1, **VERIFY).comparisons[0].layers == 0


@pytest.mark.thorough(keep=1)
@pytest.mark.parametrize("form", ["QOperator", "QDQ"])
def test_a_quantized_build_is_compared_layer_by_layer(tmp_path, form):
    from onnxruntime.quantization import QuantFormat

    path = quantized_network(tmp_path / "m.onnx", quant_format=QuantFormat[form])
    (found,) = compile_model(path, **VERIFY).comparisons
    assert (found.layers, found.difference) == (5, 0)


def test_a_slightly_wrong_scale_shows_in_its_layer(tmp_path):
    """ONNX Runtime on a faulty copy stands in for the probe's build."""
    path = quantized_network(tmp_path / "m.onnx")
    names = write_probe(path, probe := tmp_path / "probe.onnx", (), ())
    ((x,),), reference = [case.inputs for case in expect(path, {}, []).cases], Reference(path)
    convs = [node for node in reference.model.graph.node if node.op_type == "Conv"]

    def departing(built):
        probed = dict(zip(names, expect(built, {}, [x]).outputs[0], strict=True))
        steps = steps_of(reference, {"x0": x}, probed, 1e-3)
        return [
            label for step in steps if step.gap.size for label in step.nodes if "(Conv" in label
        ]

    assert departing(probe) == []
    for conv in convs:
        scale = re.sub("_DequantizeLinear_Output$", "_scale", conv.input[1])
        (label,) = departing(with_fault(probe, scale, lambda value: value * 1.01))
        assert conv.output[0] in label


def test_a_dynamic_quantization_may_round_either_way_at_a_tie(tmp_path):
    text = """(float[2000,16] x) => (y) { a = MatMul(x, k) q, s, z = DynamicQuantizeLinear(a)
      sums = MatMulInteger(q, b, z) real = Cast<to = 1>(sums) y = Mul(real, s) }"""
    rng = np.random.default_rng(0)
    k, b = rng.standard_normal((16, 16), "f4"), rng.integers(-128, 128, (16, 16), np.int8)
    names = write_probe(path := saved(tmp_path, text, k=k, b=b), tmp_path / "probe.onnx", (), ())
    noise = 1 + 1e-5 * rng.standard_normal(k.shape)
    rounded = expect(with_fault(tmp_path / "probe.onnx", "k", lambda k: k * noise), {}, [])
    (case,), (outputs,) = rounded.cases, rounded.outputs
    assert gap(expect(path, {}, []).outputs[0][0], outputs[0]).size > 1e-2
    probed = dict(zip(names, outputs, strict=True))
    steps = list(steps_of(Reference(path), {"x": case.inputs[0]}, probed, 1e-4))
    assert [step.gap.size < 1e-4 for step in steps] == [True] * 3


def test_any_types_and_sizes_are_passed(tmp_path):
    text = """(int64[batch,seq] ids, bool[batch,seq] mask, uint8[2] b, float s, int16[2] h)
      => (y, bool[batch,seq] m, uint8[2] c, float t, int16[2] g) {
      e = Gather(table, ids) y = MatMul(e, k) m = Not(mask) c = Add(b, b) t = Neg(s) g = Neg(h) }"""
    rng, said = np.random.default_rng(0), []
    path = saved(tmp_path, text, table=rng.random((9, 4), "f4"), k=rng.random((4, 4), "f4"))
    built = compile_model(path, on_message=said.append, **VERIFY)
    assert "--verify: runs on random input with batch=1, seq=32; batch=3, seq=37" in said
    assert [each.failed for each in built.comparisons] == [False, False]


@pytest.mark.thorough
def test_maxima_may_keep_nan_and_infinities(tmp_path):
    s = Sketch(opset=17)
    x, window = s.input(1, 8, 6, 6), {"kernel_shape": [2, 2], "strides": [2, 2]}
    s.feed[x][0, range(4), range(4), [1, 2, 2, 3]] = np.nan
    s.feed[x][0, 5] = -np.inf
    pooled = s("MaxPool", x, **window)
    maxima = s("GlobalMaxPool", x), s("ReduceMax", x, axes=[3]), s("ReduceMin", x, axes=[2])
    onnx.save(s.model(pooled, s.conv(pooled, 8, 1), *maxima), path := tmp_path / "m.onnx")
    (found,) = compile_model(path, inputs=files(tmp_path, s.feed[x]), **VERIFY).comparisons
    assert (found.failed, found.layers) == (False, 0)


def test_the_request_is_checked_before_the_build(tmp_path, monkeypatch):
    monkeypatch.delattr(building, "build_model")
    path = saved(tmp_path, "(float[2] x) => (float[2] y) { y = Neg(x) }")
    with pytest.raises(InputError, match=r"'x': expected float32\[2\]"):
        compile_model(path, inputs=files(tmp_path, np.zeros(3)), **VERIFY)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(InputError, match=r"pip install 'tuner-service\[onnxruntime\]'"):
        compile_model(path, **VERIFY)
