"""The kernels between layers, on the emulator in this process."""

import random
import re
from dataclasses import replace

import numpy as np
import pytest

from tests.backends.cpu import operation_cases as cases
from tests.emulator.direct import run_kernel
from tests.graph.interpreter import _result
from tuner_service.backends.nvidia.kernels.chip import Chip
from tuner_service.backends.nvidia.operations import FAMILIES
from tuner_service.graph import ops
from tuner_service.graph.graph import DTYPES, Node, Rows, Value
from tuner_service.problem import Step
from tuner_service.problem.sizes import symbol, value_at

TOLERANCE = {"f32": 2e-5, "f16": 2e-3, "bf16": 1.6e-2}


def made(op, shape, *shapes):
    return lambda rng: (op, [rng.standard_normal(each) for each in shapes], np.empty(shape))


def of_heads(depth, value_depth, mask=(), fills=False, zeroes_nans=False):
    """All lie as their projections leave them."""
    swapped, masks = (0, 2, 1, 3), [mask] * bool(mask)
    orders = (swapped, (0, 3, 1, 2), swapped, *[(0, 1, 2, 3)] * len(masks), swapped)
    op = ops.Attention(0.3, orders, (fills,) * len(masks), zeroes_nans)
    shapes = (2, 37, 3, depth), (2, 75, 3, depth), (2, 75, 3, value_depth)
    return made(op, (2, 37, 3, value_depth), *shapes, *masks)


def case(function, *arguments):
    return lambda rng: function(rng, *arguments)


LINKS = [(ops.Elementwise("mul"), (0, 1)), (ops.Activation(Step("silu")), (3,))]
LINKS += [(ops.Elementwise("prelu"), (2, 1)), (ops.Elementwise("sub"), (4, 5))]
CHAIN = ops.Chain(tuple((*link, "f32") for link in LINKS))
CASES = {
    "max pool": case(cases.pool, "max", 2, 24),
    "average pool": case(cases.pool, "average", 1, 5),
    "counting padding": case(cases.pool, "average", 2, 16, True),
    "global mean": case(cases.mean, 3, 700, 24),
    "mean of rows": case(cases.mean, 5, 203, 1),
    "sum of two runs": made(ops.Sum((0, 2)), (1, 5, 1, 6), (9, 5, 7, 6)),
    "layer norm": case(cases.layer_norm, 21, 96),
    "long layer norm": case(cases.layer_norm, 3, 5003),
    "group norm": case(cases.group_norm, 35, 32, 4),
    "instance norm": case(cases.group_norm, 300, 5, 5),
    "softmax": case(cases.softmax, 9, 136),
    "softmax of channels": made(ops.Softmax((1,)), (2, 19, 40), (2, 19, 40)),
    "transpose": case(cases.transpose, (2, 19, 5, 24), (0, 3, 1, 2)),
    "heads apart": case(cases.transpose, (2, 19, 5, 8), (0, 2, 1, 3)),
    "bilinear": case(cases.resize, (5, 7), (11, 9), 16, 2),
    "nearest": case(cases.resize, (9,), (20,), 5, 1),
    "pad": made(ops.Pad((0, 2, 0), (0, 1, 0), -1.5), (3, 10, 16), (3, 7, 16)),
    "pad of channels": made(ops.Pad((0, 0, 3), (1, 0, 5), 0), (4, 7, 24), (3, 7, 16)),
    "slice": made(ops.Slice((0, 1, 4), (1, 2, 1)), (3, 4, 16), (3, 9, 24)),
    "expand": made(ops.Expand(), (3, 7, 16), (3, 1, 16)),
    "chain": made(CHAIN, (3, 7, 16), (3, 7, 16), (1, 1, 16), (3, 7, 1)),
    "attention": of_heads(16, 24),
    "masked attention": of_heads(40, 8, (2, 1, 1, 75), True, True),
    "ragged attention": case(cases.attention, 2, 19, 45, 9, 5, (2, 1, 19, 45)),
}


def expected_of(op, shape, inputs):
    wide = [each if each.dtype == np.int64 else each.astype(np.float32) for each in inputs]
    if not isinstance(op, ops.Chain):
        return _result(op, shape, *wide)
    for link, operands, _ in op.links:
        wide.append(_result(link, shape, *(wide[number] for number in operands)))
    return wide[-1]


def run(node, arrays, sizes, choose, shift):
    families = (each(node, Chip("sm_80", 4)) for each in FAMILIES if each.takes(node))
    (family,) = (each for each in families if each.points)
    kernel = family.emit(family.point(choose(family.points))).kernel
    moved = rf"\g<0>\nadd.s64 \1, \1, {shift};"
    text = re.sub(r"ld.param.u64 (%rd\d+), .*;", moved, kernel.text("kernel"))
    held = [np.pad(np.ascontiguousarray(x).view(np.uint8).ravel(), (shift, 0)) for x in arrays]
    launch = {"threads": kernel.threads, "shared": kernel.shared_bytes}
    arguments = [*held, *(sizes[name] for name in kernel.unknowns)]
    grid = value_at(kernel.workgroups, sizes)
    seen = run_kernel(text.encode(), "sm_80", arguments, grid=grid, counters=True, **launch)
    return held[-1][shift:].copy().view(arrays[-1].dtype).reshape(arrays[-1].shape), seen, text


def check(name, dtype, *, choose=lambda points: points[0], shift=0, dynamic=False, wider=False):
    op, inputs, result = CASES[name](np.random.default_rng(1))
    own = 3 if isinstance(op, ops.Attention) else 1 if isinstance(op, ops.Resample) else 9
    types = [dtype if i < own else "f32" for i in range(len(inputs))]
    types = ["i64" if x.dtype == np.int64 else kind for x, kind in zip(inputs, types, strict=True)]
    inputs = [x.astype(DTYPES[kind]) for x, kind in zip(inputs, types, strict=True)]
    with np.errstate(all="ignore"):
        expected = expected_of(op, result.shape, inputs)
    arrays = [*inputs, np.full(result.shape, np.nan, DTYPES[dtype])]
    values, sizes = [Value(x.shape, t) for x, t in zip(arrays, [*types, dtype], strict=True)], {}
    if dynamic:  # Every size but 1 and those of the channels.
        fixed = {1, inputs[0].shape[-1], result.shape[-1]}
        sizes = {f"n{n}": n for each in values for n in each.shape if n not in fixed}
        shapes = ([n if n in fixed else symbol(f"n{n}") for n in each.shape] for each in values)
        values = [replace(v, shape=tuple(shape)) for v, shape in zip(values, shapes, strict=True)]
    for place in (0, -1) if wider else ():
        width = arrays[place].shape[-1]
        values[place] = replace(values[place], rows=Rows(width, width + 24, 8))
        sides = [(0, 0)] * (arrays[place].ndim - 1) + [(8, 16)]
        arrays[place] = np.pad(arrays[place], sides, constant_values=7)
    node = Node(op, tuple(values[:-1]), (values[-1],))
    got, seen, text = run(node, arrays, sizes, choose, shift)
    if wider:
        assert (np.delete(got, range(8, 8 + result.shape[-1]), -1) == 7).all()
        got = got[..., 8:-16]
    limit = TOLERANCE[dtype] * np.abs(expected).max()
    np.testing.assert_allclose(got.astype(np.float32), expected, rtol=0, atol=limit)
    return seen["counters"], text


@pytest.mark.parametrize("name", CASES)
def test_the_cheapest_kernel_is_right(name):
    check(name, "f16")


@pytest.mark.parametrize("name", CASES)
def test_any_kernel_takes_run_time_sizes(name):
    dtype = "bf16" if "attention" in name or len(name) % 2 else "f32"
    check(name, dtype, choose=random.Random(name).choice, dynamic=True)


@pytest.mark.thorough(keep=8)
@pytest.mark.parametrize("name", CASES)
def test_tensors_may_be_unaligned_and_lie_in_wider_rows(name):
    check(name, "f16", shift=8)
    check(name, "f16", choose=random.Random(name).choice, wider=True)


@pytest.mark.parametrize(
    "name", ["max pool", "layer norm", "group norm", "softmax", "bilinear", "pad", "chain"]
)
def test_whole_vectors_use_their_sectors(name):
    counts, text = check(name, "f16")
    assert "ld.global.nc.v4.b32" in text and "st.global.v4.b32" in text
    assert counts["all"]["used_bytes"] >= 0.6 * counts["all"]["sector_bytes"]


def test_attention_has_no_bank_conflicts_in_its_products():
    rows = check("masked attention", "f16")[0]["instructions"]
    assert {row["conflicts"] for row in rows if "ldmatrix" in row["text"]} == {0}


def test_softmax_of_infinities_is_as_in_the_definition():
    rows = np.zeros((4, 8), np.float32)
    rows[0], rows[1, :7], rows[2, 3], rows[3, 5] = -np.inf, -np.inf, np.inf, np.nan
    node = Node(ops.Softmax((1,)), (Value((4, 8), "f32"),), (Value((4, 8), "f32"),))
    got = run(node, [rows, np.zeros_like(rows)], {}, lambda points: points[0], 0)[0]
    assert got[1].tolist() == [0] * 7 + [1]
    assert np.isnan(got[[0, 2, 3]]).all()
