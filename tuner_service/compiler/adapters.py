"""Spec entries that canonicalize a model's convolution to the op that its problem emits.

Front ends differ in loop order, in axes of size 1, and in the type that they sum in. After an
adapter, a winner matches exactly the op that it was tuned on.
"""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import iree.compiler  # noqa: F401  Waits for a thread that is still registering the dialects.
from iree.compiler.dialects import linalg

from tuner_service.problem import Conv
from tuner_service.records import Adapter

from . import matchers
from .emit import write_problem
from .emit.tensors import Tensor
from .inject import Replacement, Site, rewrite
from .reading import attribute
from .root import Root
from .text import Writer, commas


def adapter(op: Any, root: Root, kept: Sequence[int]) -> Adapter:
    """`op` computes `root`, which is not padded, and reads no more than `kept` of its image."""
    given = _operands(op, (0, 1, 2))
    maps = [f"affine_map<{each.value}>" for each in linalg.get_indexing_maps(op)]
    matcher = "".join(
        matchers.operand_type("%op", i, each.shape, each.dtype) for i, each in enumerate(given)
    )
    matcher += matchers.loops("convolution", [each.dtype for each in given], maps, {})
    matcher += _same_body(op)
    entry = rewrite(
        commas([*(each.type for each in given), *maps]),
        matcher,
        lambda out: Site([out.operand("%op", i) for i in range(3)]),
        _function(given, root, kept),
        absorbs=0,
    )
    return Adapter(**asdict(entry), widens=given[2].dtype != root.accumulator)


def _operands(op: Any, places: Sequence[int]) -> list[Tensor]:
    kinds = zip(("%x", "%w", "%start"), (op.operands[i].type for i in places), strict=True)
    return [Tensor(name, tuple(kind.shape), str(kind.element_type)) for name, kind in kinds]


def has_usual_body(op: Any) -> bool:
    """A matcher tells `a + b` from `b + a`, and sees every flag."""
    wide, count = op.operands[2].type.element_type, 3
    usual, factors = [], [0, 1]
    for place in (place for place in (0, 1) if op.operands[place].type.element_type != wide):
        usual.append([place])
        factors[place], count = count, count + 1
    usual += [factors, [2, count], [count + 1]]
    steps = _steps(op)
    flags = (str(inner.attributes[name]) for inner, _ in steps for name in inner.attributes)
    return [places for _, places in steps] == usual and all("<none>" in each for each in flags)


def _steps(op: Any) -> list[tuple[Any, list[int]]]:
    """The ops of its body, with their operands as indices into the body's values."""
    body = op.regions[0].blocks[0]
    values = [*body.arguments, *(result for inner in body.operations for result in inner.results)]
    return [
        (inner.operation, [values.index(each) for each in inner.operands if each in values])
        for inner in body.operations
    ]


def _same_body(op: Any) -> str:
    def copy(out: Writer, *arguments: str) -> str:
        names, (*steps, (_, (last,))) = list(arguments), _steps(op)
        for inner, places in steps:
            flags = commas(f"{name} = {inner.attributes[name]}" for name in inner.attributes)
            types = f"({commas(each.type for each in inner.operands)}) -> {inner.results[0].type}"
            operands = commas(names[place] for place in places)
            names.append(out.op(f'"{inner.name}"({operands}) {{{flags}}} : {types}'))
        return names[last]

    return matchers.same_body([str(each.type.element_type) for each in op.operands], copy)


def _function(given: Sequence[Tensor], root: Root, kept: Sequence[int]) -> str:
    out, (x, w, start) = Replacement(), given
    windows = tuple(replace(each, size=n) for each, n in zip(root.windows, kept, strict=True))
    cut = replace(root, windows=windows)
    with out.function(given, start):
        x = out.slice(out.reshape(x, root.shapes[0]), [0] * len(root.shapes[0]), cut.shapes[0])
        sums = out.convolve(cut, x, w)
        out.give(out.reshape(out.added(sums, out.reshape(start, sums.shape)), start.shape))
    return out.text


def zero_point_adapter(op: Any, conv: Conv, zeros: Sequence[int], pad: Any = None) -> Adapter:
    """Replaces an op with zero points, as TOSA's int8 gives, and its `pad`, with `conv`."""
    x, w, start = _operands(op, places := (0, 1, 4))
    steps = {name: attribute(op, name) for name in ("strides", "dilations")}
    given = commas(f"{name} = {value}" for name, value in steps.items() if value is not None)
    matcher = matchers.Matcher()
    matcher.is_a("%op", op.name, given)
    for place, each in zip(places, (x, w, start), strict=True):
        matcher.lines(matchers.operand_type("%op", place, each.shape, each.dtype))
    for place, zero in enumerate(zeros, 2):
        matcher.producer("%op", place, "arith.constant", f"value = {zero} : i32")
    if pad:
        x = Tensor(x.name, tuple(pad.operands[0].type.shape), x.dtype)

    def prove(out: matchers.Matcher) -> Site:
        if pad:
            first = out.unpadded("%op", x.shape, x.dtype, pad.attributes["static_low"], zeros[0])
        else:
            first = out.operand("%op", 0)
        return Site([first, out.operand("%op", 1), out.operand("%op", 4)])

    definitions = _quantized_function([x, w, start], conv, zeros)
    entry = rewrite(f"{conv.key} {zeros}", matcher.text, prove, definitions, absorbs=int(bool(pad)))
    return Adapter(**asdict(entry))


def _quantized_function(given: Sequence[Tensor], conv: Conv, zeros: Sequence[int]) -> str:
    out, (x, w, start) = Replacement(), given
    (x_shape, _), (w_shape, _), *others = conv.arguments
    # The op may leave the end of its input unread.
    kept = list(x.shape)
    for axis, size in zip(_image_axes(conv, x), conv.input_size, strict=True):
        kept[axis] = size
    with out.function(given, start):
        arguments = [
            out.reshape(out.slice(x, [0] * len(kept), kept), x_shape),
            out.reshape(w, w_shape),
        ]
        for zero, (shape, dtype) in zip(zeros, others, strict=False):
            arguments.append(out.tensor(f"arith.constant dense<{zero}> :", shape, dtype))
        sums = out.reshape(write_problem(out, conv, arguments), start.shape)
        out.give(out.added(sums, start))
    return out.text


def _image_axes(conv: Conv, x: Tensor) -> range:
    """Each of these ops has them second, or last."""
    first = 1 if conv.input_layout.endswith("C") else len(x.shape) - conv.rank
    return range(first, first + conv.rank)
