"""Uploaded models."""

import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from tests.build.networks import mixed
from tests.support import SMALL, conv, tuner
from tuner_service.api import problems
from tuner_service.backends import make_target
from tuner_service.build.flags import UserFlags
from tuner_service.build.layers import layers_to_tune
from tuner_service.errors import InputError
from tuner_service.importers.onnx.weights import strip_weights
from tuner_service.listener import Listener

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def test_the_api_and_the_commands_take_the_same_layers(http, service, tmp_path):
    path = mixed(tmp_path / "net.onnx", features=300_000)
    assert path.stat().st_size > 32 * 2**20  # So the service reads it without its weights.
    target, flags = make_target("gfx942"), UserFlags.parse([])
    tuned = layers_to_tune([path], lambda: target, flags, {}, False, Listener())
    with path.open("rb") as file:
        read = http.post("/v1/problems", files={"file": file}).json()
    body = {"problems": read["problems"], "models": read["models"], "budget_s": 10}
    jobs = http.post("/v1/batches", json=body).json()["jobs"]
    expected = {item.conv.key: 10 for item in tuned.items}
    assert len(expected) == 3
    assert {job["key"]: job["options"]["budget_s"] for job in jobs} == expected
    assert read["models"] == [model.model_dump() for model in tuned.models]
    lines = f"{json.dumps(SMALL)}\n{json.dumps(SMALL | {'groups': 3})}"
    options = "--budget", 10, "--skip-invalid", "--json"
    submitted = json.loads(tuner("submit", path, lines, *options).stdout)
    budgets = {job["key"]: job["options"]["budget_s"] for job in submitted["jobs"]}
    assert (budgets, submitted["left_out"]) == (expected | {conv().key: 10}, 1)


def test_only_large_weights_are_stripped(database_url, tmp_path):
    model = onnx.load(mixed(path := tmp_path / "net.onnx", features=5000))
    held = numpy_helper.from_array(np.ones((100, 100), np.float32))
    model.graph.node.append(onnx.helper.make_node("Constant", [], ["held"], value=held))
    onnx.save(model, path)
    whole = path.read_bytes()
    strip_weights(path)
    for tensor in model.graph.node[-1].attribute[0].t, *model.graph.initializer:
        if len(tensor.dims) > 1 and len(tensor.raw_data) > 2**14:
            onnx.external_data_helper.set_external_data(tensor, "weights")
            tensor.ClearField("raw_data")
    assert onnx.load(path, load_external_data=False) == model
    assert path.stat().st_size < len(whole) / 10
    path.write_bytes(whole[:-5000])
    with pytest.raises(InputError, match="cut short"):
        strip_weights(path)


def test_only_a_model_may_pass_the_limit_of_a_file(http, monkeypatch):
    for size, status in (380 * 10**6, 200), (3 * 2**30, 413):
        declared = {"Content-Length": str(size)}
        answer = http.post("/v1/problems", files={"file": b""}, headers=declared)
        assert answer.status_code == status
    monkeypatch.setattr(problems, "MAX_FILE", 10)
    assert http.post("/v1/problems", files={"file": ("a.txt", b"x" * 11)}).status_code == 413
    (error,) = http.post("/v1/problems", files={"file": ("a.onnx", b"x" * 11)}).json()["errors"]
    assert (error["origin"], error["cause"][:22]) == ("a.onnx", "not a valid ONNX model")
