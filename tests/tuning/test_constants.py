"""Trials of problems with a constant filter."""

import math
from dataclasses import replace

import pytest

from tests.support import conv
from tuner_service.backends.devices import attach
from tuner_service.compiler.emit import emit, emit_trial
from tuner_service.compiler.invoke import run_compiler
from tuner_service.compiler.reading import parse, walk
from tuner_service.records import DEFAULT, Pins
from tuner_service.runtime.runner import Runner
from tuner_service.runtime.trials import run_trial, verify
from tuner_service.tuning.toolchain import Compiler

LAST = {"input_layout": "NHWC", "output_layout": "NHWC"}
LAYER = conv(**LAST, input_size=4, epilogue=["bias", "residual"], constant_filter=True)


def test_only_the_weights_are_constants_and_only_in_a_trial():
    assert (LAYER.constants, replace(LAYER, constant_filter=False).constants) == ([1, 2], [])
    assert "parameter" not in emit(LAYER)


def test_what_reads_only_the_filter_runs_at_load_time():
    scaled = replace(LAYER, filter_ops=conv(filter_ops=["relu"]).filter_ops)
    flags = [*attach("local-sync").target.flags, "--compile-to=flow"]
    module = parse(run_compiler(flags, source=emit_trial(scaled)))
    assert any(
        op.name == "flow.dispatch"
        for each in module.body.operations
        if each.operation.name == "util.initializer"
        for op in walk(each)
    )


@pytest.mark.parametrize(
    ("arch", "uri"), [("", "local-sync"), ("gfx942", "hip://0"), ("sm_80", "cuda://0")]
)
def test_each_kind_of_data_brings_its_own_filter(emulated, tmp_path, arch, uri):
    if arch:
        emulated(arch)
    device = attach(uri)
    module = Compiler(LAYER, device.target, Pins()).build(DEFAULT)
    runner = Runner(device.found, tmp_path)
    try:
        runner.run("load", module, timeout_s=60)
        assert run_trial(runner, module, LAYER, 0, math.inf).status == "measured"
        assert 0 < verify(runner, module, LAYER, math.inf) < 1e-5
    finally:
        runner.close()
