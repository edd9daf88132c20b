"""A layer with its channels first, computed between copies that put them last."""

from dataclasses import replace
from math import prod

from tuner_service.compiler.emit.tensors import Tensor
from tuner_service.problem import Operand, layouts
from tuner_service.problem.dtypes import is_integer

from ..builder import Dispatches
from ..copies import Copy, vector_copy
from ..layout import dense
from .floats import FloatLayer
from .geometry import geometry_of

_CYCLES_PER_VECTOR = 6


def transposed(layer: FloatLayer) -> FloatLayer | None:
    """None where the copies cannot pay. A side with few channels stays as it is."""
    conv, cpu = layer.geometry.conv, layer.cpu
    if is_integer(conv.dtype) or layer.geometry.depthwise or max(conv.kernel_size) == 1:
        return None
    source, _, result = conv.operands
    moved = [x for x in (source, result) if x.layout[1] == "C" and x.shape[1] >= cpu.lanes]
    if not moved or any(step.tensor == "full" for each in moved for step in each.steps):
        return None
    last = f"N{layouts.spatial_axes(conv.rank)}C"
    names = ("input_layout" if each.role == "x" else "output_layout" for each in moved)
    shape = geometry_of(replace(conv, **dict.fromkeys(names, last)))  # type: ignore[arg-type]
    assert shape
    found = FloatLayer(layer.conv, shape, cpu, layer.root)
    found.knobs = {"transposed": 1}
    found.copied = (source if source in moved else None, result if result in moved else None)
    vectors = sum(prod(each.shape) for each in moved) / cpu.lanes
    found.copy_cycles = _CYCLES_PER_VECTOR * vectors / cpu.threads
    return found


def copied(host: Dispatches, tensor: Tensor, operand: Operand | None, *, back: bool) -> Tensor:
    if not operand:
        return tensor
    batch, channels, *pixels = operand.shape
    orders = [{"N": batch, "C": channels, "P": prod(pixels)}]
    orders.append({axis: orders[0][axis] for axis in "NPC"})
    read, written = orders[::-1] if back else orders
    copy = Copy(written, tuple(dense(read)))
    name = "transpose_output" if back else "transpose_input"
    return vector_copy(host, name, copy, tensor, tensor.shape, tensor.dtype)
