"""Block-sparse convolutions: blocks of like size are gathered into one grouped convolution."""

import struct
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, product
from math import prod

from tuner_service.problem import Conv
from tuner_service.problem.dtypes import accumulator

from ..text import arithmetic
from .dense import dense
from .forward import ConvWriter
from .tensors import Tensor

_NOTHING = -1


def sparse(out: ConvWriter, conv: Conv, first: Tensor, second: Tensor) -> Tensor:
    # Sizes are bucketed by powers of two, so that uneven blocks make few root ops.
    buckets = defaultdict(list)
    for i, block in enumerate(conv.blocks):
        sizes = len(block.inputs), len(block.outputs)
        buckets[tuple((size - 1).bit_length() for size in sizes)].append(i)
    result, total = conv.operands[2], None
    for members in buckets.values():
        grouped, tables = _grouped(conv, members)
        parts = [
            _gather(out, tensor, _view(conv, operand.role), tables[operand.role])
            for tensor, operand in zip((first, second), conv.operands, strict=False)
        ]
        sums = dense(out, grouped, *parts)
        total = _add_back(out, sums, _view(conv, result.role), tables[result.role], total)
    assert total is not None
    return out.reshape(total, result.shape)


def _view(conv: Conv, role: str) -> tuple[int, int, int]:
    """A tensor as three axes, of which the middle one is gathered."""
    if role == "w":
        run = prod(conv.sizes("w")[a] for a in conv.filter_layout[len(_gathered_axes(conv)) :])
        return 1, conv.shape("w")[0] // run, run
    operand = next(operand for operand in conv.operands if operand.role == role)
    axis, shape = operand.layout.index("C"), operand.shape
    return prod(shape[:axis]), shape[axis], prod(shape[axis + 1 :])


def _gathered_axes(conv: Conv) -> str:
    return conv.filter_layout.rstrip("DHW")


def _grouped(conv: Conv, members: list[int]) -> tuple[Conv, dict[str, list[int]]]:
    """The grouped convolution of these blocks, and where each of its channels and taps is from."""
    blocks = [conv.blocks[i] for i in members]
    inputs, outputs = max(len(b.inputs) for b in blocks), max(len(b.outputs) for b in blocks)
    axes = _gathered_axes(conv)
    padded = conv.sizes("w") | {"I": inputs, "O": outputs}
    own = [padded | {"I": len(b.inputs), "O": len(b.outputs)} for b in conv.blocks]
    starts = [0, *accumulate(prod(sizes[a] for a in axes) for sizes in own)]
    tables: dict[str, list[int]] = {"x": [], "w": [], "y": []}
    for i, block in zip(members, blocks, strict=True):
        tables["x"] += [*block.inputs, *[_NOTHING] * (inputs - len(block.inputs))]
        tables["y"] += [*block.outputs, *[_NOTHING] * (outputs - len(block.outputs))]
        stored = iter(range(starts[i], starts[i + 1]))
        inside = product(*([at < own[i][a] for at in range(padded[a])] for a in axes))
        tables["w"] += [next(stored) if all(each) else _NOTHING for each in inside]
    grouped = replace(
        conv,
        blocks=(),
        groups=len(blocks),
        in_channels=len(blocks) * inputs,
        out_channels=len(blocks) * outputs,
        filter_layout="G" + conv.filter_layout,
    )
    return grouped, tables


def _table(out: ConvWriter, values: Sequence[int], shape: Sequence[int]) -> Tensor:
    data = struct.pack(f"<{len(values)}i", *values).hex()
    return out.tensor(f'arith.constant dense<"0x{data}"> :', shape, "i32")


def _lookup(out: ConvWriter, source: Tensor, entry: str) -> str:
    """The element that a table's entry names, or zero."""
    outer, _, inner = out.positions(3)
    start = out.constant(0, "i32")
    present = out.op(f"arith.cmpi sge, {entry}, {start} : i32")
    safe = out.op(f"arith.maxsi {entry}, {start} : i32")
    item = out.extract(source, [outer, out.op(f"arith.index_cast {safe} : i32 to index"), inner])
    zero = out.constant(0, source.dtype)
    return out.op(f"arith.select {present}, {item}, {zero} : {source.dtype}")


def _gather(out: ConvWriter, source: Tensor, view: Sequence[int], table: list[int]) -> Tensor:
    if table == list(range(view[1])):
        return source
    source = out.reshape(source, view)
    result = out.empty((view[0], len(table), view[2]), source.dtype)
    entries = _table(out, table, [len(table)])
    return out.map([(entries, [1])], result, lambda entry, _: _lookup(out, source, entry))


def _add_back(
    out: ConvWriter, sums: Tensor, view: Sequence[int], table: list[int], total: Tensor | None
) -> Tensor:
    """Each element collects its own terms, so that overlapping blocks need no atomic adds."""
    sums = out.reshape(sums, (view[0], len(table), view[2]))
    if total is None and table == list(range(view[1])):
        return sums
    terms: list[list[int]] = [[] for _ in range(view[1])]
    for position, target in enumerate(table):
        if target != _NOTHING:
            terms[target].append(position)
    most = max(map(len, terms))
    flat = [entry for each in terms for entry in (*each, *[_NOTHING] * (most - len(each)))]
    wide = accumulator(sums.dtype)

    def add(entry: str, so_far: str) -> str:
        return out.op(f"{arithmetic('add', wide)} {so_far}, {_lookup(out, sums, entry)} : {wide}")

    entries = _table(out, flat, (view[1], most))
    return out.map([(entries, [1, 3])], total or out.zeros(view, wide), add, reductions=1)
