"""On a GPU, a second call allocates nothing but its results. The emulator's log shows that."""

import os
from dataclasses import replace

import numpy as np
import onnx
import pytest

from tests.backends.gpu.running import emulation
from tests.backends.gpu.spaces import NCHW
from tests.backends.nvidia.problems import small
from tests.emulator import allocations
from tests.graph.sketch import Sketch, assert_close, run
from tuner_service import compile_model
from tuner_service.backends import make_space, make_spec, make_target
from tuner_service.compiler.emit import emit, emit_trial
from tuner_service.compiler.invoke import run_compiler
from tuner_service.compiler.text import commas, shaped
from tuner_service.process import isolation
from tuner_service.records import Pins
from tuner_service.runtime.cases import make_case
from tuner_service.tuning.toolchain import Compiler

# Both operands are copied, into buffers of one size.
COPIED = small(**NCHW, in_channels=13, out_channels=16, batch=16, input_size=3, epilogue=["bias"])
WGRAD = small(direction="wgrad", batch=8, dtype="f32")


def in_a_child(arch, function, *arguments):
    with emulation(arch) as environment:
        name = f"{__name__}:{function.__name__}"
        return isolation.call(name, *arguments, doing="it", environment=environment)


def allocated_by(call):
    """Its result, and the bytes that it allocated."""
    before = len(allocations(log := os.environ["EMULATOR_LOG"]))
    return call(), sum(allocations(log)[before:])


def calls(driver, vmfb, function, dtype, *argument_lists):
    """Each call's results, read after the last, and the bytes that the last allocated."""
    from tuner_service.runtime.machine import Machine

    machine, results = Machine(driver), []
    program = machine.load(vmfb, function)
    for arguments in argument_lists:
        program.bind([machine.upload(values, dtype) for values in arguments])
        views, allocated = allocated_by(program.call)
        results.append(views)
    return [list(map(machine.download, views)) for views in results], allocated


def split(problem, arch="sm_90", **wanted):
    space = make_space(problem, make_target(arch))
    splits = (knobs for knobs in space.points if knobs.get("split_k", 1) > 1)
    return space.candidate(next(knobs for knobs in splits if wanted.items() <= knobs.items()))


def stock_build(source, candidate, folder, arch="sm_90"):
    flags = make_spec(make_target(arch), candidate.entries).write(folder)
    run_compiler([*flags, "-o=module.vmfb"], source=source, folder=folder)
    return (folder / "module.vmfb").read_bytes()


def test_stock_iree_builds_a_split_kernel_with_copies_that_allocates_only_its_result(tmp_path):
    vmfb = stock_build(emit(COPIED), split(COPIED), tmp_path)
    assert all(name in vmfb for name in (b"_copy_0", b"_copy_1", b"_finish"))
    cases = [make_case(COPIED, real=False, seed=seed) for seed in range(2)]
    arguments = (case.arguments for case in cases)
    results, allocated = in_a_child("sm_90", calls, "cuda", vmfb, "main", "f16", *arguments)
    assert [case.mismatch(got) for case, (got,) in zip(cases, results, strict=True)] == [None] * 2
    assert allocated == COPIED.operands[2].bytes


@pytest.mark.thorough(keep=1)
@pytest.mark.parametrize("ending", ["apart", "summed"])
def test_two_layers_with_one_kernel_do_not_share_its_temporaries(tmp_path, ending):
    """IREE runs both copies before either product."""
    kinds = [shaped("tensor", *each) for each in COPIED.arguments]
    result = shaped("tensor", COPIED.operands[2].shape, "f16")
    names = [[f"%arg{layer}{i}" for i in range(len(kinds))] for layer in range(2)]
    declared = commas(f"{n}: {kind}" for own in names for n, kind in zip(own, kinds, strict=True))
    returned = ["%y0", "%y1"] if ending == "apart" else ["%sum"]
    types = commas([result] * len(returned))
    source = f"""{emit(COPIED).replace("@main", "private @layer")}
        func.func @main({declared}) -> ({types}) {{
          %y0 = call @layer({commas(names[0])}) : ({commas(kinds)}) -> {result}
          %y1 = call @layer({commas(names[1])}) : ({commas(kinds)}) -> {result}
          %sum = arith.addf %y0, %y1 : {result}
          return {commas(returned)} : {types}
        }}"""
    vmfb = stock_build(source, split(COPIED), tmp_path)
    one, other = (make_case(COPIED, real=False, seed=seed) for seed in range(2))
    arguments = [*one.arguments, *other.arguments]
    (got,), _ = in_a_child("sm_90", calls, "cuda", vmfb, "main", "f16", arguments)
    expected = [one.expected, other.expected]
    np.testing.assert_array_equal(got, expected if ending == "apart" else [sum(expected)])


def test_asynchronous_calls_do_not_share_temporaries(tmp_path):
    flags = make_spec(make_target("sm_90"), split(COPIED).entries).write(tmp_path)
    flags += ["--iree-execution-model=async-external", "--compile-to=flow"]
    text = run_compiler(flags, source=emit(COPIED))
    assert "_finish" in text
    assert "hal.tensor.alias" not in text


@pytest.mark.thorough
def test_a_constant_filter_is_still_copied_only_once(tmp_path):
    problem = replace(COPIED, constant_filter=True)
    flags = make_spec(make_target("sm_90"), split(problem).entries).write(tmp_path)
    text = run_compiler([*flags, "--compile-to=stream"], source=emit_trial(problem))
    call = text.partition("util.func public @main")[2]
    assert "_copy_0" in call
    assert "_copy_1" not in call
    assert "stream.resource.alloca" not in call


@pytest.mark.thorough
def test_hip_pools_temporaries_by_itself(tmp_path):
    vmfb = stock_build(emit(WGRAD), split(WGRAD, "gfx942"), tmp_path, "gfx942")
    assert b"queue.dealloca" in vmfb
    arguments = [make_case(WGRAD, real=False).arguments] * 3
    _, allocated = in_a_child("gfx942", calls, "hip", vmfb, "main", "f32", *arguments)
    assert allocated <= WGRAD.operands[2].bytes


def test_a_compiled_model_allocates_only_its_result(tmp_path):
    s = Sketch(dtype=np.float16)
    x = s.input(1, 5, 6, 6)
    model = s.model(s.conv(s.conv(x, 5), 5))
    onnx.save(model, path := tmp_path / "m.onnx")
    vmfb = compile_model(path, target="sm_90", accept="predicted", strict=True).module
    inputs = [[s.random(1, 5, 6, 6)] for _ in range(2)]
    results, allocated = in_a_child("sm_90", calls, "cuda", vmfb, "net", "f16", *inputs)
    for (given,), got in zip(inputs, results, strict=True):
        assert_close(got, run(model, {x: given}), 1e-2)
    assert allocated == inputs[0][0].nbytes


def allocated_by_a_race(module, folder):
    from tuner_service.runtime.bench import Bench

    bench = Bench("cuda://0", None, folder)
    bench.prepare(WGRAD, False)
    bench.measure(WGRAD, module, 0)
    return allocated_by(lambda: bench.race(WGRAD, [module], 0, 0, None))[1]


@pytest.mark.thorough
def test_a_job_does_not_time_the_allocations_of_irees_own_kernels(tmp_path):
    """A race makes seven calls or more."""
    candidate = split(WGRAD, pipeline="TileAndFuse")
    module = Compiler(WGRAD, make_target("sm_90"), Pins()).build(candidate)
    assert b"queue.dealloca" in module.vmfb
    partial_sums = candidate.knobs["split_k"] * WGRAD.operands[2].bytes
    assert in_a_child("sm_90", allocated_by_a_race, module, tmp_path) < 4 * partial_sums
