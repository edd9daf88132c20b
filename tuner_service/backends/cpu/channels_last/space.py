"""The `ChannelsLast` candidates of a problem."""

from dataclasses import replace
from math import gcd, inf, prod
from typing import Any, cast

from tuner_service.codegen.family import by_cost, owner
from tuner_service.compiler.emit import is_anchored, roots
from tuner_service.graph.graph import Node, Value
from tuner_service.graph.ops import Layer
from tuner_service.problem import Conv
from tuner_service.problem.dtypes import is_integer
from tuner_service.problem.sizes import is_static
from tuner_service.records import Candidate, Knobs, Pins, Target

from ..configs import tile_config
from ..host import Cpu, features_of
from .direct import Direct
from .families import FAMILIES, LayerFamily, definitions
from .floats import FloatLayer
from .geometry import Geometry, Strides, geometry_of, geometry_of_root
from .int8.layer import int8_layer
from .transposed import transposed

_CUTOFF = 1.5
"""Times the best cost. A dearer point is not worth its trial."""
_FEW_OUTPUTS = 4
"""Channels that may as well be stored one by one."""
_MANY_PIXELS = 96
_FEW_PIXELS = 64
"""With fewer, packing a filter in every call may cost more than the dot products save."""


class ChannelsLastSpace:
    def __init__(self, conv: Conv, target: Target, pins: Pins) -> None:
        self._layer = layer = _layer_of(conv, target)
        # An owner is the first that fits, so those with more fixed knobs come first.
        layers = filter(None, [layer and transposed(layer), layer])
        self._families: list[LayerFamily[Any]] = [f(x, pins) for x in layers for f in FAMILIES]
        limit = _CUTOFF * min((family.best_cost for family in self._families), default=inf)
        self.points = [knobs for knobs in by_cost(self._families) if self._cost(knobs) <= limit]

    @property
    def suffices(self) -> bool:
        """`RegisterTiled` can compete only on NCHW, or where the filter is packed in each call."""
        if not (layer := self._layer) or not self.points or layer.root:
            return False
        conv, shape = layer.conv, layer.geometry
        if conv.direction == "dgrad" and not conv.constant_filter:
            return False
        if not conv.constant_filter and conv.batch * prod(conv.output_size) < _FEW_PIXELS:
            return False
        return not shape.is_planar or shape.y.channel == 1 or shape.outputs <= _FEW_OUTPUTS

    def _cost(self, knobs: Knobs) -> float:
        family = owner(self._families, knobs)
        return family.cost(family.point(knobs))

    def candidate(self, knobs: Knobs) -> Candidate:
        family, fold = owner(self._families, knobs), int(knobs.get("fold", 1))
        tile = [int(knobs["rows"]), int(knobs.get("vectors", 1)) * family.cpu.lanes // fold, 0]
        config = tile_config(knobs, tile, [0, 0, fold])
        return Candidate(knobs, (family.emit(family.point(knobs)),), config)


def refitted(node: Node, op: Layer, target: Target, knobs: Knobs | None, pins: Pins) -> str | None:
    """For run-time sizes, wider rows or a gather. The knobs won without those, or are predicted."""
    typical, actual = op.conv, cast(Conv, op.actual)
    pixels = typical.batch * prod(typical.output_size)
    if not knobs and max(typical.kernel_size) == 1 and pixels < _MANY_PIXELS:
        # Tiles for many pixels cost nothing where there are few.
        typical = replace(typical, batch=typical.batch * _MANY_PIXELS // pixels)
    for by_channel in True, False:
        layer, own = (_layer_of(conv, target, by_channel) for conv in (typical, actual))
        if not (layer and own):
            return None
        layer.has_no_fallback = True
        families: list[LayerFamily[Any]] = [family(layer, pins) for family in FAMILIES]
        if points := by_cost(families):
            break
    if not (points and own) or (knobs and knobs not in points):
        return None
    shape, knobs = _gathering(own.geometry, node, op), knobs or points[0]
    if op.gathered and knobs["algorithm"] == "direct" and not knobs["staged"]:
        wanted = {name: knobs[name] for name in ("rows", "vectors", "fold")} | {"staged": 1}
        knobs = next((each for each in points if wanted.items() <= each.items()), None)
    if not (knobs and shape and (shape := _in_wider_rows(shape, node))):
        return None
    point = owner(families, knobs).point(knobs)
    own.geometry, point = shape, replace(point, geometry=shape)
    if isinstance(point, Direct):
        point = replace(
            point, staged=point.staged or shape.down.is_padded or shape.across.is_padded
        )
        # Other strides may have parted the K loop that its passes share.
        outer = point.k_loops(shape.down.taps, shape.across.taps)[0].count
        point = replace(point, passes=gcd(point.passes, cast(int, outer)))
    return definitions(own, point, node)


def _gathering(shape: Geometry, node: Node, op: Layer) -> Geometry | None:
    """Only kernels that stage or transform their source can, along its spatial axes."""
    if not op.gathered:
        return shape
    conv, source, steps = shape.conv, op.actual.operands[0], Value(node.inputs[0].shape, "").strides
    plain = source.layout[-1] == "C" and conv.operands[0].layout == source.layout
    spatial = {*op.gathered} <= {*range(1, conv.rank + 1)} and not source.has("residual")
    if not (plain and spatial and conv.dtype == "f32") or shape.depthwise:
        return None
    if shape.down.is_pointwise and shape.across.is_pointwise:
        return None
    x = Strides(steps[0], steps[1] if conv.rank == 2 else 0, steps[-2], 1)
    return replace(shape, x=x, gathered=(conv.rank - 1 in op.gathered, conv.rank in op.gathered))


def _in_wider_rows(shape: Geometry, node: Node) -> Geometry | None:
    """Only a float source or result may be, by its channels. A residual needs the result's rows."""
    (x, *others), y = node.inputs, node.output
    if any(each.rows for each in others) or (y.rows and shape.conv.operands[2].has("residual")):
        return None
    for name, value, operand in ("x", x, shape.conv.operands[0]), ("y", y, shape.conv.operands[2]):
        if not value.rows:
            continue
        (width, pitch, _), steps = value.rows, getattr(shape, name)
        by_channel = operand.layout.endswith("C") and operand.shape[-1] == width
        if is_integer(shape.conv.dtype) or not by_channel or not is_static(value.rows):
            return None
        image, row, pixel = (step // width * pitch for step in steps[:3])
        wider: dict[str, Any] = {name: Strides(image, row, pixel, 1)}
        shape = replace(shape, **wider)
    return shape


def _layer_of(conv: Conv, target: Target, by_channel: bool = True) -> FloatLayer | None:
    cpu, root, geometry = Cpu.of(target), None, None
    if is_integer(conv.dtype):
        return int8_layer(conv, cpu, features_of(target))
    if conv.constant_filter:
        geometry = geometry_of(conv, by_channel=by_channel)
    elif conv.direction != "wgrad" and not conv.blocks and len(found := roots(conv)) == 1:
        geometry = geometry_of_root(root := found[0])
    elif conv.direction == "dgrad" and is_anchored(conv):
        geometry = geometry_of(conv)  # All its phases in one kernel.
    return FloatLayer(conv, geometry, cpu, root) if geometry else None
