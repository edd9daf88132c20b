"""The space against the legal configs that the compiler itself states."""

from functools import cache
from math import prod

import pytest
import z3
from iree.compiler import ir
from iree.compiler.dialects import iree_codegen

from tests.backends.gpu.spaces import layer, space_of
from tuner_service.backends import make_target
from tuner_service.compiler.emit import emit
from tuner_service.compiler.invoke import run_compiler

PROBLEM = layer(input_size=[4, 32], out_channels=64)
KINDS = {"MFMA_F32_16x16x16_F16": 16, "MFMA_F32_32x32x8_F16": 8}
"""Their K, in the compiler's order."""
SAMPLES = 40


@cache
def constraints():
    flags = [
        *make_target("gfx942").flags,
        "--compile-to=executable-configurations",
        "--iree-codegen-add-tuner-attributes",
        "--iree-codegen-emit-pipeline-constraints",
    ]
    module, found = ir.Module.parse(run_compiler(flags, source=emit(PROBLEM)), ir.Context()), []

    def visit(op):
        if op.name == "iree_codegen.smt.constraints":
            found.append(iree_codegen.convert_constraints_op_to_smtlib(op))
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    return found


def solver_for(method):
    """The one set that admits the method, whatever order the compiler lists them in."""
    for text in constraints():
        if ("use_igemm_idx" in text) != (method == "vector"):
            solver = z3.Solver()
            solver.from_string(text)
            solver.add(z3.Int("use_igemm_idx") == int(method == "igemm"))
            if solver.check() == z3.sat:
                return solver
    raise AssertionError(f"the compiler states no constraints for {method}")


def tiling(knobs):
    names = "mma_kind", "tile_m", "tile_n", "tile_k", "subgroup_m_count", "subgroup_n_count"
    return tuple(knobs[name] for name in names)


@pytest.mark.parametrize("method", ["igemm", "direct", "vector"])
def test_the_compilers_solutions_are_members(method):
    members = {tiling(k) for k in space_of(PROBLEM, "gfx942").points if k["method"] == method}
    solver = solver_for(method)
    tiles = ["wg_2"] if method == "vector" else ["wg_0", "wg_1", "wg_2"]
    unknowns = [z3.Int(n) for n in ("mma_idx", "wg_3", "red_6", "sg_m_cnt", "sg_n_cnt", *tiles)]
    seen = 0
    while seen < SAMPLES and solver.check() == z3.sat:
        values = [solver.model()[each].as_long() for each in unknowns]
        index, n, k, count_m, count_n, *m = values
        kind = list(KINDS)[index]
        k *= 1 if method == "vector" else KINDS[kind]
        assert (kind, prod(m), n, k, count_m, count_n) in members
        solver.add(z3.Or([each != value for each, value in zip(unknowns, values, strict=True)]))
        seen += 1
    assert seen >= 5


@pytest.mark.parametrize("method", ["igemm", "direct"])
def test_members_that_need_no_padding_are_legal(method):
    space, solver, legal = space_of(PROBLEM, "gfx942"), solver_for(method), 0
    for knobs in [k for k in space.points if k["method"] == method][:400:4]:
        config = space.config(knobs)
        padded = "padding" in config or "padding_conv" in config
        # The compiler's own tuner stops at 10 subgroups.
        if padded or knobs["threads"] > 640:
            continue
        values = {f"wg_{i}": size for i, size in enumerate(config["workgroup"][:4])}
        values |= {f"sg_{i}": size for i, size in enumerate(config["subgroup"][:4])}
        values |= {"red_6": config["reduction"][-1], "wg_size_x": config["workgroup_size"][0]}
        values["mma_idx"] = list(KINDS).index(config["mma_kind"])
        assert solver.check([z3.Int(name) == value for name, value in values.items()]) == z3.sat
        legal += 1
    assert legal >= 10
