"""Specs touch what they name and nothing else, and the proof notices when they do not apply."""

import re
from dataclasses import replace
from functools import cache

import pytest

from tests.support import conv, spec_for
from tuner_service.backends import build, make_space, make_spec, make_target
from tuner_service.compiler.dispatches import annotate
from tuner_service.compiler.emit import emit
from tuner_service.compiler.invoke import run_compiler
from tuner_service.errors import InputError
from tuner_service.records import DEFAULT, Candidate, Evidence, Module, Timing, Winner

CPU = make_target("cpu")
OTHER_OPS = """
func.func @main(%x: tensor<1x8x12x12xf32>, %a: tensor<16x16xf32>)
    -> (tensor<1x8x10x10xf32>, tensor<16x16xf32>) {
  %window = tensor.empty() : tensor<3x3xf32>
  %low = arith.constant dense<0.0> : tensor<1x8x10x10xf32>
  %pool = linalg.pooling_nchw_max ins(%x, %window : tensor<1x8x12x12xf32>, tensor<3x3xf32>)
      outs(%low : tensor<1x8x10x10xf32>) -> tensor<1x8x10x10xf32>
  %product = linalg.matmul ins(%a, %a : tensor<16x16xf32>, tensor<16x16xf32>)
      outs(%a : tensor<16x16xf32>) -> tensor<16x16xf32>
  return %pool, %product : tensor<1x8x10x10xf32>, tensor<16x16xf32>
}
"""


@cache
def both_kinds(problem):
    space = make_space(problem, CPU)
    native = next(point for point in space.points if "pixel_tile" in point)
    return space.candidate(space.points[0]), space.candidate(native)


def winner(candidate, speedup):
    timings = Timing(speedup, 0, 5), Timing(1, 0, 5)
    return Winner("tuned", candidate, *timings, Evidence(1, 0, (), 2))


def configured(source, flags):
    # With threads, IREE now and then deadlocks as it loads a tuning spec.
    ending = "--mlir-disable-threading", "--compile-to=executable-configurations"
    return run_compiler([*flags, *ending], source=source)


@pytest.mark.parametrize("kind", [0, 1])
@pytest.mark.parametrize(
    "other", [{"out_channels": 32}, {"dtype": "f16"}, {"dilation": 2, "padding": 2}]
)
@pytest.mark.thorough(keep=3)
def test_a_spec_for_another_op_is_seen_not_to_apply(kind, other):
    assert build(emit(conv(**other)), CPU, both_kinds(conv())[kind]).status == "not_applied"


@pytest.mark.parametrize(
    "source",
    [
        emit(conv(padding=None, pad_left=2, pad_right=0)),
        emit(conv(padding=0, input_size=12)),
        emit(conv()).replace("arith.constant 0.000000000e+00", "arith.constant 1.0", 1),
    ],
    ids=["shifted", "none", "ones"],
)
def test_a_rewrite_leaves_another_padding_alone(source):
    assert build(source, CPU, both_kinds(conv())[0]).status == "not_applied"


def test_a_rewrite_leaves_another_body_alone():
    problem = conv(filter_layout="HWOI")
    dilation = emit(problem).replace("arith.mulf", "arith.subf")
    assert build(dilation, CPU, both_kinds(problem)[0]).status == "not_applied"


def test_a_rewrite_leaves_a_dynamic_batch_alone():
    source = """
    func.func @main(%x: tensor<?x8x10x10xf32>, %w: tensor<16x8x3x3xf32>, %y: tensor<?x16x8x8xf32>)
        -> tensor<?x16x8x8xf32> {
      %sums = linalg.conv_2d_nchw_fchw ins(%x, %w : tensor<?x8x10x10xf32>, tensor<16x8x3x3xf32>)
          outs(%y : tensor<?x16x8x8xf32>) -> tensor<?x16x8x8xf32>
      return %sums : tensor<?x16x8x8xf32>
    }"""
    candidate = both_kinds(conv(padding=0))[0]
    assert isinstance(build(source.replace("?", "1"), CPU, candidate), Module)
    assert build(source, CPU, candidate).status == "not_applied"


def test_an_epilogue_does_not_stop_a_match():
    source = emit(conv(epilogue=["bias", "relu"]))
    assert all(isinstance(build(source, CPU, each), Module) for each in both_kinds(conv()))


def test_pooling_and_matmuls_compile_as_without_it(tmp_path):
    entries = [entry for candidate in both_kinds(conv()) for entry in candidate.entries]
    flags = make_spec(CPU, entries).write(tmp_path)
    assert configured(OTHER_OPS, flags) == configured(OTHER_OPS, CPU.flags)


def test_batch_1_still_needs_its_op_rebuilt():
    """When this fails, IREE keeps the config by itself and `NativeTiles._entry` can shrink."""
    native = both_kinds(conv())[1]
    info = re.search(r"transform.param.constant (.*) -> ", native.entries[0].config)[1]
    unbatched = re.sub(r"(\w+ = \[)\d+, ", r"\1", info)
    plain = replace(native.entries[0], config=annotate("%ops", unbatched))
    assert not isinstance(build(emit(conv()), CPU, replace(native, entries=(plain,))), Module)


def test_a_malformed_config_is_a_compile_error():
    entry = replace(both_kinds(conv())[1].entries[0], config=annotate("%ops", "#iree_cpu.nonsense"))
    trial = build(emit(conv()), CPU, Candidate({}, (entry,)))
    assert (trial.status, "nonsense" in trial.message) == ("compile_error", True)


def test_a_slow_compile_is_cut_short():
    problem = conv(direction="dgrad", stride=2, input_size=[9, 9, 9])
    assert build(emit(problem), CPU, DEFAULT, timeout_s=0).status == "timeout"


def test_tuning_measures_the_kernels_that_users_get():
    candidate = both_kinds(conv())[0]
    modules = [build(emit(conv(), into_buffer=into), CPU, candidate) for into in (False, True)]
    assert modules[0].binary == modules[1].binary


def test_a_resumed_compile_gives_the_same_kernels(tmp_path):
    problem, target = conv(dtype="f16", in_channels=32), make_target("sm_80")
    space = make_space(problem, target)
    candidate = space.candidate(space.points[0])
    flags = make_spec(target, candidate.entries).write(tmp_path)
    dump = f"--iree-hal-dump-executable-binaries-to={tmp_path / 'ptx'}"
    run_compiler([*flags, dump, f"-o={tmp_path / 'stock.vmfb'}"], source=emit(problem))
    kernels = [path.read_bytes() for path in (tmp_path / "ptx").iterdir()]
    resumed = build(emit(problem), target, candidate).vmfb
    assert kernels
    assert all(kernel in resumed for kernel in kernels)


def test_the_larger_speedup_takes_a_shared_root():
    space = make_space(conv(), CPU)
    weak, strong = (winner(space.candidate(space.points[i]), 2 + i) for i in (0, 1))
    assert spec_for(CPU, [weak, strong]).entries == list(strong.candidate.entries)
    assert spec_for(CPU, [weak, strong]).files == spec_for(CPU, [strong, weak]).files


@pytest.mark.parametrize("ours", [0, 1])
def test_merges_with_a_users_own_spec(tmp_path, ours):
    theirs = """// An alias, and a } in a comment.
#config = #iree_codegen.compilation_info<
  lowering_config = #iree_cpu.lowering_config<distribution = [16, 16, 0],
    vector_common_parallel = [2, 16, 0], vector_reduction = [0, 0, 2]>,
  translation_info = #iree_codegen.translation_info<
    pipeline = #iree_cpu.pipeline<DoubleTilingExpert>>>
module @mine attributes {transform.with_named_sequence,
    iree_codegen.tuning_spec_with_default_entrypoint} {
  transform.named_sequence @match(%op: !transform.any_op {transform.readonly})
      -> !transform.any_op {
    transform.match.operation_name %op ["linalg.matmul"] : !transform.any_op
    transform.yield %op : !transform.any_op
  }
  transform.named_sequence @apply(%op: !transform.any_op {transform.readonly}) {
    %config = transform.param.constant #config -> !transform.any_param
    transform.annotate %op "compilation_info" = %config : !transform.any_op, !transform.any_param
    transform.yield
  }
  transform.named_sequence @__kernel_config(%root: !transform.any_op {transform.consumed})
      -> !transform.any_op attributes {iree_codegen.tuning_spec_entrypoint} {
    %done = transform.foreach_match in %root @match -> @apply
      : (!transform.any_op) -> !transform.any_op
    transform.yield %done : !transform.any_op
  }
}
"""
    (entry,) = both_kinds(conv())[ours].entries
    flags = make_spec(CPU, [entry]).merged_with(theirs).write(tmp_path)
    both = configured(OTHER_OPS.replace("@main", "@other") + emit(conv()), flags)
    assert entry.marker in both
    assert "vector_common_parallel = [2, 16, 0]" in both


@pytest.mark.parametrize(
    "text", ["", "func.func @f() {}", "module { transform.named_sequence @__kernel_config() {"]
)
def test_what_is_no_spec_is_not_merged(text):
    with pytest.raises(InputError, match="spec to merge"):
        make_spec(CPU, []).merged_with(text)
