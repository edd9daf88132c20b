"""Through stock IREE and its CUDA driver."""

import re
from math import prod

import pytest

from tests.backends.gpu.running import mismatches
from tests.backends.gpu.spaces import NCHW
from tests.backends.nvidia.problems import family_of, small
from tuner_service.backends import build, make_spec, make_target
from tuner_service.compiler import proof
from tuner_service.compiler.emit import emit
from tuner_service.compiler.invoke import run_compiler
from tuner_service.compiler.text import commas, shaped
from tuner_service.records import Module
from tuner_service.runner.cases import encode, make_case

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
    found = re.findall(rb"\.entry (?:tuned_[0-9a-f]+_(\w+))?", module.vmfb)
    return sorted(name.decode() for name in found)


@pytest.mark.parametrize(
    ("problem", "parts", "expected"),
    [
        (FUSED, 1, ["multiply"]),
        (small(direction="dgrad", stride=2, epilogue=["residual", "relu"]), 1, ["multiply"]),
        (small(direction="wgrad", batch=4, dtype="bf16"), 2, ["finish", "multiply"]),
        (small(**NCHW, dtype="i8", groups=2), 1, ["copy_0", "copy_1", "multiply"]),
        (small(constant_filter=True, epilogue=["silu", "gelu", "tanh"]), 1, ["multiply"]),
        (small(input_ops=["relu"]), 1, ["", "multiply"]),
    ],
)
def test_a_problem_takes_no_more_dispatches_than_it_must(problem, parts, expected):
    assert kernels(problem, best(problem, split_k=parts)) == expected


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


@pytest.mark.parametrize(
    "epilogue",
    [[], ["bias", "scale", CLAMP], ["scale", "bias", CLAMP | {"max": 31}], ["relu"]],
)
def test_another_epilogue_is_left_to_iree(epilogue):
    other = small(epilogue=epilogue)
    assert kernels(other, best(FUSED, split_k=1)) == ["", "multiply"]


def test_one_entry_serves_every_layer_with_its_root_op(tmp_path):
    other, candidate = small(epilogue=["bias", "scale"]), best(FUSED, split_k=1)
    kinds = [shaped("tensor", *each) for each in FUSED.arguments]
    result = shaped("tensor", FUSED.operands[2].shape, "f16")
    calls = [("ours", 2, 3), ("ours", 3, 2), ("other", 2, 3)]
    lines = [
        emit(FUSED).replace("@main", "private @ours"),
        emit(other).replace("@main", "private @other"),
        f"{emit(FUSED).partition(' -> ')[0]} -> ({commas([result] * 3)}) {{",
        "%more = arith.negf %arg0 : " + kinds[0],
        "%most = arith.addf %arg0, %arg0 : " + kinds[0],
        *(
            f"%y{i} = call @{name}({x}, %arg1, %arg{a}, %arg{b}) : ({commas(kinds)}) -> {result}"
            for i, (x, (name, a, b)) in enumerate(
                zip(("%arg0", "%more", "%most"), calls, strict=True)
            )
        ),
        f"return %y0, %y1, %y2 : {commas([result] * 3)}}}",
    ]
    flags = [*make_spec(make_target("sm_90"), candidate.entries).write(tmp_path), "-o=m.vmfb"]
    run_compiler([*flags, *proof.flags(tmp_path)], source="\n".join(lines), folder=tmp_path)
    vmfb = (tmp_path / "m.vmfb").read_bytes()
    assert list(proof.uses(candidate.entries, tmp_path).values()) == [3]
    # The two with our epilogue share one kernel, and the third has the root op's alone.
    assert len(re.findall(rb"\.entry tuned_\w+_multiply", vmfb)) == 2
    assert mismatches("sm_90", FUSED, vmfb) == [None]


def test_sums_that_do_not_start_at_zero_keep_their_start():
    plain, added = small(output_dtype="f32"), small(output_dtype="f32", epilogue=["residual"])
    head, body = emit(added).partition("\n")[0], emit(plain).partition("\n")[2]
    zeros = re.search(r"(\S+) = linalg.fill", body)[1]
    text = f"{head}\n{body.replace(f'outs({zeros} ', 'outs(%arg2 ')}"
    assert kernels(added, best(plain, split_k=1), text) == ["", "multiply"]


def test_an_epilogue_with_its_tensors_exchanged_is_not_taken_for_ours():
    text = emit(FUSED)
    *_, block = re.finditer(r"\^bb0\((\S+): f32, (\S+): f16, (\S+): f16,", text)
    total, scale, bias = block.groups()
    # Exchanged twice, so that it still computes the same.
    text = text.replace(block[0], f"^bb0({total}: f32, {bias}: f16, {scale}: f16,")
    text = text.replace("%arg2, %arg3 :", "%arg3, %arg2 :")
    assert kernels(FUSED, best(FUSED, split_k=1), text) == ["", "multiply"]


def test_a_filter_that_is_not_flipped_is_not_taken_for_a_data_gradient():
    problem = small(direction="dgrad")
    text = emit(problem).replace("(2 + d0 - d1 * 1)", "(d0 + d1)")
    module = build(text, make_target("sm_90"), best(problem, split_k=1))
    assert text != emit(problem)
    assert b"_multiply" in module.vmfb and b".entry main_dispatch" in module.vmfb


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


def test_a_constant_filter_is_copied_on_the_device():
    problem = small(**NCHW, in_channels=5)
    head, _, rest = emit(problem).partition("\n")
    values = encode(make_case(problem, real=False).arguments[1], "f16")
    kind = shaped("tensor", values.shape, "f16")
    constant = f'%w = arith.constant dense<"0x{values.tobytes().hex()}"> : {kind}'
    text = f"{head}\n{constant}\n{rest.replace('%arg1', '%w')}"
    assert "copy_1" in kernels(problem, best(problem, split_k=1), text)
