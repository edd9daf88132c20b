"""Through stock IREE and its CUDA driver."""

import re
from math import prod
from types import SimpleNamespace

import pytest

from tests.backends.gpu.running import mismatches
from tests.backends.gpu.spaces import NCHW
from tests.backends.nvidia.problems import family_of, small
from tuner_service import compile_model
from tuner_service.backends import build, make_spec, make_target
from tuner_service.compiler.emit import emit, emit_trial
from tuner_service.compiler.invoke import run_compiler
from tuner_service.compiler.spec import best_entries
from tuner_service.compiler.text import shaped
from tuner_service.records import Module
from tuner_service.runtime.cases import encode, make_case

CLAMP = {"op": "clamp", "min": -20, "max": 30}
FUSED = small(epilogue=["scale", "bias", CLAMP])


def best(problem, **wanted):
    family = family_of(problem)
    return family.candidate(next(p for p in family.points if wanted.items() <= p.items()))


def kernels(problem, candidate, source=None, arch="sm_90", repeat=2):
    """It is right with each dispatch run twice. IREE's own kernels have an empty name."""
    module = build(source or emit(problem), make_target(arch), candidate, repeat=repeat)
    assert isinstance(module, Module), module.message
    assert mismatches(arch, problem, module.vmfb) == [None]
    return names_in(module.vmfb)


def names_in(vmfb):
    found = re.findall(rb"\.entry (?:tuned_[0-9a-f]+_(\w+))?", vmfb)
    return sorted(name.decode() for name in found)


@pytest.mark.parametrize(
    ("problem", "parts", "expected"),
    [
        (FUSED, 1, ["multiply"]),
        (small(direction="dgrad", stride=2, epilogue=["residual", "relu"]), 1, ["multiply"]),
        (small(direction="wgrad", batch=8, dtype="bf16"), 2, ["finish", "multiply"]),
        (small(**NCHW, dtype="i8", groups=2), 1, ["copy_0", "copy_1", "multiply"]),
        (small(constant_filter=True, epilogue=["silu", "gelu", "tanh"]), 1, ["multiply", "pack"]),
        (small(input_ops=["relu"]), 1, ["", "multiply"]),
    ],
)
@pytest.mark.thorough(keep=3)
def test_a_problem_takes_no_more_dispatches_than_it_must(problem, parts, expected):
    assert kernels(problem, best(problem, pipeline="WarpgroupMma", split_k=parts)) == expected


@pytest.mark.parametrize("steps", [["relu"], ["gate"], ["sigmoid"]], ids=str)
def test_the_steps_of_an_input_run_as_it_is_loaded(steps):
    problem = small(input_ops=steps)
    assert kernels(problem, best(problem, pipeline="AsyncMma", split_k=1)) == ["multiply"]


def test_a_depthwise_data_gradient_is_one_dispatch():
    problem = small(direction="dgrad", stride=2, out_channels=16, groups=16)
    assert kernels(problem, best(problem)) == ["depthwise"]


def test_each_root_op_of_a_block_sparse_problem_gets_a_kernel():
    blocks = [{"in": [0, 3], "out": [1]}, {"in": list(range(9)), "out": list(range(4, 20))}]
    problem = small(blocks=blocks)
    assert kernels(problem, best(problem, split_k=1)).count("multiply") == 2


def test_more_shared_memory_than_48_kb_launches():
    problem = small(in_channels=64, out_channels=64)
    candidate = best(problem, tile_m=128, tile_n=64, tile_k=128, stages=3, split_k=1)
    assert kernels(problem, candidate, arch="sm_80") == ["multiply"]


def in_a_model(layers, entries, folder):
    """Each layer is a function of its own. Returns the kernels' names, and the module."""
    source = "".join(emit(each).replace("@main", f"@{name}") for name, each in layers.items())
    flags = [*make_spec(make_target("sm_90"), entries).write(folder), "-o=m.vmfb"]
    run_compiler(flags, source=source, folder=folder)
    vmfb = (folder / "m.vmfb").read_bytes()
    return names_in(vmfb), vmfb


def test_layers_that_differ_only_in_their_epilogue_are_both_fused(tmp_path):
    layers = {"main": FUSED, "other": small(epilogue=["bias", "relu"])}
    winners = [
        SimpleNamespace(candidate=best(each, split_k=1), speedup=2, id=name)
        for name, each in layers.items()
    ]
    names, vmfb = in_a_model(layers, best_entries(winners), tmp_path)
    assert names == ["multiply", "multiply"]
    assert mismatches("sm_90", FUSED, vmfb) == [None]


def test_a_layer_without_a_winner_gets_the_kernel_of_its_root_op(tmp_path):
    other = small(epilogue=["bias", "scale", CLAMP])
    names, vmfb = in_a_model({"main": other}, best(FUSED, split_k=1).entries, tmp_path)
    assert names == ["", "multiply"]
    assert mismatches("sm_90", other, vmfb) == [None]


def test_mlir_without_an_anchor_gets_the_kernel_of_the_root_op(tmp_path):
    (path := tmp_path / "m.mlir").write_text(re.sub("tuner.(anchor|problem)", r"\1", emit(small())))
    built = compile_model(path, target="sm_90", accept="predicted", strict=True)
    assert "multiply" in names_in(built.module)
    assert mismatches("sm_90", small(), built.module) == [None]


def test_sums_that_do_not_start_at_zero_keep_their_start():
    plain, added = small(output_dtype="f32"), small(output_dtype="f32", epilogue=["residual"])
    head, body = emit(added).partition("\n")[0], emit(plain).partition("\n")[2]
    zeros = re.search(r"(\S+) = linalg.fill", body)[1]
    text = f"{head}\n{body.replace(f'outs({zeros} ', 'outs(%arg2 ')}"
    assert kernels(added, best(plain, split_k=1), text) == ["", "multiply"]


def _shifted(name, result, shape):
    """The same values, three elements into a larger tensor."""
    size, axes = prod(shape), [list(range(len(shape)))]
    kind, flat, wide = (shaped("tensor", s, "f16") for s in (shape, [size], [size + 3]))
    return f"""
    {result}_0 = tensor.collapse_shape {name} {axes} : {kind} into {flat}
    {result}_1 = arith.constant dense<-60000.0> : {wide}
    {result}_2 = tensor.insert_slice {result}_0 into {result}_1[3] [{size}] [1] : {flat} into {wide}
    {result}_b = util.optimization_barrier {result}_2 : {wide}
    {result}_3 = flow.dispatch.region -> ({wide}) {{
      %same = arith.maximumf {result}_b, {result}_1 : {wide}
      flow.return %same : {wide}
    }}
    {result}_4 = tensor.extract_slice {result}_3[3] [{size}] [1] : {wide} to {flat}
    {result} = tensor.expand_shape {result}_4 {axes} output_shape {list(shape)} : {flat} into {kind}
    """


@pytest.mark.parametrize("side", ["input", "result"])
def test_tensors_that_are_parts_of_larger_ones_need_not_be_aligned(side):
    problem = small()
    head, *body, end, _ = emit(problem).splitlines()
    x, _, y = (operand.shape for operand in problem.operands)
    body, last = "\n".join(body), end.split()[1]
    if side == "input":
        body = _shifted("%arg0", "%x", x) + body.replace("%arg0", "%x")
    else:
        body, end = body + _shifted(last, "%y", y), end.replace(last, "%y")
    text = f"{head}\n{body}\n{end}}}"
    assert "multiply" in kernels(problem, best(problem, split_k=1), text, repeat=1)


def test_a_constant_filter_is_packed_when_the_module_is_loaded(tmp_path):
    problem = small(**NCHW, constant_filter=True)
    flags = make_spec(make_target("sm_90"), best(problem).entries).write(tmp_path)
    text = run_compiler([*flags, "--compile-to=stream"], source=emit_trial(problem))
    loading, _, call = text.partition("util.func public @main")
    assert "_pack" in loading.partition("util.initializer")[2] and "_multiply" in call
    assert "_pack" not in call and "_copy_1" not in text


def test_a_constant_filter_is_copied_on_the_device():
    problem = small(**NCHW, in_channels=5)
    head, _, rest = emit(problem).partition("\n")
    values = encode(make_case(problem, real=False).arguments[1], "f16")
    kind = shaped("tensor", values.shape, "f16")
    constant = f'%w = arith.constant dense<"0x{values.tobytes().hex()}"> : {kind}'
    text = f"{head}\n{constant}\n{rest.replace('%arg1', '%w')}"
    assert "copy_1" in kernels(problem, best(problem, split_k=1), text)
