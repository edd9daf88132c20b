"""Moves what stands around a layer into it: first into its store, and what is left into loads."""

from collections import Counter
from dataclasses import replace
from math import frexp
from operator import add

from tuner_service.problem import Operand, ProblemError, Step, layouts
from tuner_service.problem.sizes import is_at_most, is_static

from ..graph import FLOATS, Graph, Node, Value, constant
from ..ops import (
    Activation,
    Elementwise,
    Layer,
    Pad,
    Resample,
    Reshape,
    Sizes,
    Slice,
    Transpose,
    pick,
)
from .layouts import FEW_CHANNELS
from .steps import scaled_filter, step_of, wide


def fuse(graph: Graph) -> Graph:
    return _into_loads(_past_copies(_into_stores(graph)))


def _into_stores(graph: Graph) -> Graph:
    uses, results = graph.uses(), set(graph.outputs)
    layers: dict[Value, Node] = {}
    nodes = []
    for node in graph.nodes:
        # The layer takes its reader's place, where a residual is there already.
        free = (layers[value] for value in node.inputs if value in layers and uses[value] == 1)
        fused = (_followed(layer, node, node.outputs[0] in results) for layer in free)
        nodes.append(node := next(filter(None, fused), node))
        if _takes_steps(node):
            layers[node.output] = node
    return graph.with_nodes(nodes)


def _past_copies(graph: Graph) -> Graph:
    """Moves a comparison behind a reflecting pad or a nearest resize, where a layer takes it."""
    uses, producers = graph.uses(), graph.producers()
    loaded, nodes = {node.inputs[0] for node in graph.nodes if _takes_steps(node)}, []
    for node in graph.nodes:
        copies = isinstance(node.op, Resample) and node.op.copies and node.output in loaded
        ahead = producers.get(node.inputs[0]) if copies and uses[node.output] == 1 else None
        if ahead and _is_comparison(ahead) and uses[ahead.output] == 1:
            between = replace(node.output)
            nodes.append(
                replace(node, inputs=(*ahead.inputs, *node.inputs[1:]), outputs=(between,))
            )
            node = replace(ahead, inputs=(between,), outputs=node.outputs)
        nodes.append(node)
    return graph.with_nodes(nodes)


def _is_comparison(node: Node) -> bool:
    return isinstance(node.op, Activation) and not node.op.step.is_activation


def _into_loads(graph: Graph) -> Graph:
    uses, producers = graph.uses(), graph.producers()
    loads = Counter(node.inputs[0] for node in graph.nodes if _takes_steps(node))

    def is_spared(node: Node) -> bool:
        """A mere comparison costs less in each of several loads than a tensor of its own."""
        count = uses[node.outputs[0]]
        return count == 1 or (_is_comparison(node) and count == loads[node.output])

    def grown(layer: Node) -> Node:
        alone = True
        while _reads_any(layer) and (ahead := producers.get(layer.inputs[0])):
            alone = alone and is_spared(ahead)
            source = ahead.inputs[0] if ahead.inputs else None
            if not (larger := _preceded(layer, ahead, alone, source in graph.inputs)):
                break
            layer = larger
        return layer

    return graph.with_nodes(list(map(grown, graph.nodes)))


def _reads_any(node: Node) -> bool:
    """Whether it may take in the moves ahead of it."""
    return isinstance(node.op, Layer) and "G" not in node.op.conv.input_layout


def _takes_steps(node: Node) -> bool:
    return _reads_any(node) and _op(node).conv.dtype in FLOATS


def _op(layer: Node) -> Layer:
    assert isinstance(layer.op, Layer)
    return layer.op


def _changed(layer: Node, inputs: tuple[Value, ...], **fields: object) -> Node | None:
    try:
        conv = replace(_op(layer).conv, **fields)  # type: ignore[arg-type]
    except ProblemError:  # Too many steps, or a factor that is not finite.
        return None
    return replace(layer, op=replace(layer.op, conv=conv), inputs=inputs)  # type: ignore[call-arg]


def _followed(layer: Node, node: Node, is_result: bool) -> Node | None:
    conv, value, (x, w, *rest) = _op(layer).conv, layer.output, layer.inputs
    layer, result = replace(layer, outputs=node.outputs), _op(layer).actual.operands[2]
    if isinstance(node.op, Reshape):
        return layer
    if isinstance(node.op, Slice):
        return _cropped(layer, node.op, value.shape) if value.shape == result.shape else None
    if isinstance(node.op, Transpose):
        first = _channels_first(result, value, node.op)
        # A kernel stores whole vectors of channels, unless they are very few.
        few = is_at_most(result.shape[-1], FEW_CHANNELS) and not result.has("residual")
        if not (is_result and first and few and conv.groups == 1 and max(conv.kernel_size) > 1):
            return None
        return _changed(layer, layer.inputs, **{_layout_field(result): first})
    if not (found := step_of(node, value, result)):
        return None
    step, tensor = found
    factor = step.value if tensor is None else tensor.data
    bias = rest[-1].data if conv.epilogue[-1:] == (Step("bias"),) else None
    if factor is not None and step.op == "bias" and bias is not None:
        return replace(layer, inputs=(x, w, *rest[:-1], constant(wide(bias) + factor, w.dtype)))
    # A quotient is exact only if the whole sum is scaled, or its terms by a power of two.
    rounds = node.op == Elementwise("div") and abs(frexp(step.value or 0)[0]) != 0.5
    linear = len(conv.epilogue) == int(bias is not None) and not rounds
    if factor is not None and step.op == "scale" and linear and w.data is not None:
        biases = [] if bias is None else [constant(wide(bias) * wide(factor), w.dtype)]
        w = constant(scaled_filter(conv, w.data, wide(factor)), w.dtype)
        return replace(layer, inputs=(x, w, *rest[: len(rest) - len(biases)], *biases))
    inputs = (*layer.inputs, *filter(None, [tensor]))
    return _changed(layer, inputs, epilogue=(*conv.epilogue, step))


def _preceded(layer: Node, node: Node, alone: bool, of_argument: bool) -> Node | None:
    """`alone` is whether nothing else needs the node's result."""
    conv, (value, w, *rest) = _op(layer).conv, layer.inputs
    source, own = _op(layer).actual.operands[0], (*node.inputs[:1], w, *rest)
    if isinstance(node.op, Reshape):
        return replace(layer, inputs=own)
    if isinstance(node.op, Pad):
        return _padded(layer, node.op, own) if value.shape == source.shape else None
    if not alone:
        return None
    if isinstance(node.op, Transpose):
        order = tuple(map(node.op.order.index, range(len(value.shape))))
        first = _channels_first(source, value, Transpose(order))
        few = is_at_most(source.shape[-1], FEW_CHANNELS)
        if not (first and conv.direction == "fwd" and conv.groups == 1 and (few or of_argument)):
            return None
        if w.data is None or (max(conv.kernel_size) == 1 and not few):
            return None
        # IREE's code for GPUs is wrong for channels first with a filter in another order.
        usual = "OI" + layouts.spatial_axes(conv.rank)
        moves = [conv.filter_layout.index(axis) for axis in usual]
        w = constant(w.data.reshape(conv.shape("w")).transpose(moves))
        return _changed(layer, (own[0], w, *rest), input_layout=first, filter_layout=usual)
    for x in node.inputs if _takes_steps(layer) else ():
        found = step_of(node, x, source) if x.data is None else None
        if found and found[0].tensor != "full":
            inputs = (x, w, *filter(None, found[1:]), *rest)
            return _changed(layer, inputs, input_ops=(found[0], *conv.input_ops))
    return None


def _padded(layer: Node, pad: Pad, inputs: tuple[Value, ...]) -> Node | None:
    conv = _op(layer).conv
    places = [conv.input_layout.index(axis) for axis in layouts.spatial_axes(conv.rank)]
    left, right = pick(pad.before, places), pick(pad.after, places)
    spatial = sum(left + right) == sum(pad.before + pad.after)
    centred = conv.operands[0].has("zero_point")
    idle = pad.value == inputs[2].scalar if centred else pad.value == 0 and not conv.input_ops
    if not (idle and spatial and is_static(left + right)) or conv.direction != "fwd":
        return None
    return _with_more_padding(layer, inputs, left, right)


def _cropped(layer: Node, part: Slice, whole: Sizes) -> Node | None:
    """What is cut off a transposed convolution is the padding of the one that it undoes."""
    conv, shape = _op(layer).conv, layer.output.shape
    places = [conv.input_layout.index(axis) for axis in layouts.spatial_axes(conv.rank)]
    cut = [size - kept for size, kept in zip(whole, shape, strict=True)]
    if conv.direction != "dgrad" or not is_static((*cut, *part.start)) or set(part.step) != {1}:
        return None
    if sum(cut) != sum(pick(cut, places)) or Step("residual") in conv.epilogue:
        return None
    right = tuple(cut[axis] - part.start[axis] for axis in places)
    return _with_more_padding(layer, layer.inputs, pick(part.start, places), right)


def _with_more_padding(
    layer: Node, inputs: tuple[Value, ...], left: Sizes, right: Sizes
) -> Node | None:
    """In the place of so much of the forward form's input."""
    op = _op(layer)

    def smaller(sizes: Sizes) -> Sizes:
        return tuple(n - low - high for n, low, high in zip(sizes, left, right, strict=True))

    extents = op.extents and op.extents._replace(input_size=smaller(op.extents.input_size))
    return _changed(
        replace(layer, op=replace(op, extents=extents)),
        inputs,
        input_size=smaller(op.conv.input_size),
        pad_left=tuple(map(add, left, op.conv.pad_left)),
        pad_right=tuple(map(add, right, op.conv.pad_right)),
    )


def _layout_field(operand: Operand) -> str:
    return "input_layout" if operand.role == "x" else "output_layout"


def _channels_first(operand: Operand, value: Value, move: Transpose) -> str | None:
    """That layout, if the move takes the operand there."""
    first = "NC" + layouts.spatial_axes(len(operand.shape) - 2)
    fits = value.shape == operand.shape and "".join(pick(operand.layout, move.order)) == first
    return first if fits else None
