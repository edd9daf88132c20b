"""ONNX's reductions, as means and pools. A rule gives None to leave its node."""

from .graph import Builder, Node, Value, constant
from .ops import Foreign, Mean, Pool, Sizes


def mean(out: Builder, node: Node, op: Foreign) -> Value | None:
    if not (axes := _axes(node, op)):
        return None if axes is None else node.inputs[0]
    x = node.inputs[0]
    return out.reshape(out.add(Mean(axes), [x], _kept(x, axes)), node.output.shape)


def total(out: Builder, node: Node, op: Foreign) -> Value | None:
    """A sum or a norm. In fewer bits than f32's, the way through a mean might overflow."""
    x, is_norm = node.inputs[0], op.type == "ReduceL2"
    if x.dtype != "f32" or not (axes := _axes(node, op)):
        return None
    means = out.add(Mean(axes), [out.elementwise("mul", x, x) if is_norm else x], _kept(x, axes))
    sums = out.elementwise("mul", means, constant(x.size // means.size, x.dtype))
    return out.reshape(out.elementwise("sqrt", sums) if is_norm else sums, node.output.shape)


def greatest(out: Builder, node: Node, op: Foreign) -> Value | None:
    if not (axes := _axes(node, op)):
        return None
    x = node.inputs[0]
    window = tuple(size if axis in axes else 1 for axis, size in enumerate(x.shape))
    if max(window) == 1:
        return out.reshape(x, node.output.shape)
    ones, zeros = ((n,) * len(window) for n in (1, 0))
    pool = Pool("max", window, ones, ones, zeros, zeros)
    return out.reshape(out.add(pool, [x], _kept(x, axes)), node.output.shape)


def _axes(node: Node, op: Foreign) -> Sizes | None:
    """None if they are not known yet."""
    x, *given = node.inputs
    axes, rank = op.attributes.get("axes", []), len(x.shape)
    if op.type == "GlobalAveragePool":
        axes = range(2, rank)
    elif given:
        if given[0].data is None:
            return None
        axes = given[0].data.reshape(-1).tolist()
    if not axes and op.attributes.get("noop_with_empty_axes"):
        return ()
    return tuple(sorted({axis % rank for axis in axes or range(rank)}))


def _kept(x: Value, axes: Sizes) -> list[int]:
    return [1 if axis in axes else size for axis, size in enumerate(x.shape)]
