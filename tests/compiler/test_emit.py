from itertools import product

import pytest
from iree.compiler import ir
from iree.compiler.dialects import linalg

from tests.compiler.running import assert_all_right, assert_right
from tests.problems import random_problem
from tests.support import conv
from tuner_service.compiler.emit import emit, roots
from tuner_service.compiler.root import NAMED_OPS
from tuner_service.records import DEFAULT


@pytest.mark.parametrize("first", range(3))
@pytest.mark.thorough(keep=1)
def test_equals_the_reference(first):
    assert_all_right((random_problem(seed), DEFAULT) for seed in range(first, 45, 3))


def test_main_takes_the_contracts_arguments():
    problem = conv(direction="wgrad", dtype="bf16", output_dtype="f32", epilogue=["bias"])
    assert emit(problem).startswith(
        "func.func @main(%arg0: tensor<1x8x10x10xbf16>, %arg1: tensor<1x16x10x10xbf16>, "
        "%arg2: tensor<16xf32>) -> tensor<16x8x3x3xf32>"
    )


def test_a_name_never_reaches_the_mlir():
    assert emit(conv(name='"} evil {')) == emit(conv())


@pytest.mark.parametrize("layouts", NAMED_OPS)
def test_loop_orders_are_those_of_the_named_ops(layouts):
    x, w, y = (each if "C" in each or "O" in each else None for each in layouts)
    groups = 2 if "G" in layouts[0] else 1
    if x is None:
        groups, x, w = 8, layouts[0].replace("G", "C"), layouts[1].replace("G", "OI")
        y = x
    problem = conv(
        out_channels=8, groups=groups, stride=2, input_layout=x, filter_layout=w, output_layout=y
    )
    (root,) = roots(problem)
    module = ir.Module.parse(emit(problem), ir.Context())
    ops = module.body.operations[0].regions[0].blocks[0].operations
    (op,) = (op.operation for op in ops if op.operation.name == f"linalg.{NAMED_OPS[layouts][0]}")
    assert [str(each) for each in linalg.get_indexing_maps(op)] == root.maps


@pytest.mark.parametrize(
    "same",
    [
        {"input_layout": "NGCHW", "filter_layout": "GOIHW"},
        {
            "groups": 1,
            "blocks": [
                {"in": [*range(4 * i, 4 * i + 4)], "out": [*range(8 * i, 8 * i + 8)]}
                for i in (0, 1)
            ],
        },
        {"padding": None, "pad_left": 1, "pad_right": 0},
    ],
)
def test_equal_keys_have_equal_roots(same):
    plain, other = conv(groups=2, stride=2), conv(**{"groups": 2, "stride": 2} | same)
    assert other.key == plain.key
    assert [r.signature for r in roots(other)] == [r.signature for r in roots(plain)]
    assert_right(other)


def test_a_strided_dgrad_multiplies_no_inserted_zeros():
    problem = conv(direction="dgrad", input_size=64, stride=2)
    assert problem.flops <= sum(root.flops for root in roots(problem)) < 1.1 * problem.flops


def test_a_patchify_dgrad_is_one_root():
    problem = conv(direction="dgrad", input_size=32, kernel_size=16, stride=16, padding=0)
    assert [root.flops for root in roots(problem)] == [problem.flops]
    assert_right(problem)


def test_the_cost_of_blocks_follows_them():
    pairs = [(i, j) for i, j in product(range(4), repeat=2) if (i + j) % 4 == 1]
    blocks = [{"in": [2 * i, 2 * i + 1], "out": [*range(4 * j, 4 * j + 4)]} for i, j in pairs]
    assert sum(root.flops for root in roots(conv(blocks=blocks))) == conv().flops // 4


def test_an_output_that_sees_only_padding_is_zero():
    problem = conv(input_size=1, kernel_size=1, stride=9, padding=2)
    assert roots(problem) == []
    assert_right(problem)
