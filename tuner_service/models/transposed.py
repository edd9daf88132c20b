"""Rewrites the forms of ONNX's ConvTranspose that IREE's importer cannot lower."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, helper, numpy_helper

from tuner_service.errors import InputError
from tuner_service.importers.onnx import nodes, shapes
from tuner_service.problem import Conv
from tuner_service.problem.shapes import extent

_ANY_SIZE = 4096
"""Stands for a symbolic size, which the padding does not depend on."""


def rewrite(model: ModelProto) -> bool:
    """Shapes must have been inferred. Returns whether anything changed."""
    graphs, changed = list(shapes.graphs(model.graph)), False
    tensors = {name: each for graph in graphs for name, each in shapes.tensors(graph).items()}
    for graph in graphs:
        for place, node in reversed(list(enumerate(graph.node))):
            if conv := _awkward(node, tensors):
                written, changed = _as_convolution(node, conv), True
                del graph.node[place]
                for each in reversed(written):
                    graph.node.insert(place, each)
    return changed


def _awkward(node: NodeProto, tensors: Mapping[str, shapes.Tensor]) -> Conv | None:
    if node.op_type != "ConvTranspose" or len(node.input) < 2:
        return None
    (dtype, dims), w = (tensors.get(name, (0, None)) for name in node.input[:2])
    given = {attribute.name: attribute for attribute in node.attribute}
    if not (dims and len(dims) > 2 and w[1]):
        return None
    if "output_shape" in given and not all(isinstance(size, int) for size in dims[2:]):
        return None
    size = [each if isinstance(each, int) else _ANY_SIZE for each in dims[2:]]
    known = {node.input[0]: (dtype, [1, w[1][0], *size]), node.input[1]: w}
    try:
        conv = nodes.problem(node, known, [])
    except InputError:
        return None  # IREE's importer has the last word.
    pads = list(given["pads"].ints) if "pads" in given else []
    automatic = "auto_pad" in given and given["auto_pad"].s not in (b"", b"NOTSET")
    uneven = pads[: conv.rank] != pads[conv.rank :]
    crops = min(min(pair) for pair in _margins(conv)) < 0
    odd = automatic or uneven or crops or conv.groups > 1 or "output_shape" in given
    return conv if odd else None


def _margins(conv: Conv) -> list[tuple[int, int]]:
    """The zeros before and after an input whose every element is followed by `stride - 1` more."""
    spans = map(extent, conv.kernel_size, conv.dilation)
    sides = zip(spans, conv.pad_left, conv.input_size, conv.output_size, conv.stride, strict=True)
    return [
        (span - 1 - left, size + left - count * stride) for span, left, size, count, stride in sides
    ]


def _as_convolution(node: NodeProto, conv: Conv) -> list[NodeProto]:
    """A forward convolution of the spread-out input with the flipped filter."""
    written: list[NodeProto] = []

    def add(op: str, *inputs: str | Sequence[int], **attributes: Any) -> str:
        names = [
            each
            if isinstance(each, str)
            else add("Constant", value=numpy_helper.from_array(np.array(each, np.int64)))
            for each in inputs
        ]
        name = f"{node.output[0]}/transposed/{len(written)}"
        written.append(helper.make_node(op, names, [name], **attributes))
        return name

    (x, w, *bias), rank, groups = node.input, conv.rank, conv.groups
    inputs, outputs = conv.out_channels // groups, conv.in_channels // groups
    w = add("Reshape", w, [groups, inputs, outputs, -1])
    taps = int(np.prod(conv.kernel_size))
    w = add("Gather", add("Transpose", w, perm=[0, 2, 1, 3]), range(taps)[::-1], axis=3)
    w = add("Reshape", w, [conv.in_channels, inputs, *conv.kernel_size])
    if max(conv.stride) > 1:
        gaps = [0, 0, *(gap for stride in conv.stride for gap in (0, stride - 1))]
        size = add("Mul", add("Shape", x), [1, 1, *conv.stride])
        x = add("Unsqueeze", x, range(3, 2 * rank + 2, 2))
        x = add("Reshape", add("Pad", x, [0] * len(gaps) + gaps), size)
    before, after = zip(*_margins(conv), strict=True)
    if min(before + after) < 0:
        starts, ends = [max(-n, 0) for n in before], [n if n < 0 else 2**62 for n in after]
        x = add("Slice", x, starts, ends, range(2, rank + 2))
    pads = [max(margin, 0) for margin in before + after]
    forward: dict[str, Any] = {"group": groups, "dilations": conv.dilation, "pads": pads}
    last = helper.make_node("Conv", [x, w, *filter(None, bias)], node.output, node.name, **forward)
    return [*written, last]
