"""A problem as a MIOpenDriver command."""

from tuner_service.problem import Conv, Step, keys, shapes
from tuner_service.problem.dtypes import default_output
from tuner_service.problem.layouts import spatial_axes

from .. import geometry
from . import AXIS_FLAGS, COUNT_FLAGS, DIRECTION_BITS, DTYPES, LAYOUT_FLAGS
from .flags import spelled


def miopen_command(conv: Conv) -> str | None:
    """A command that reads back to the same key, or None where there is none."""
    conv = keys.simplest(conv)
    if not _expressible(conv):
        return None
    fields, axes = conv.to_json(), spatial_axes(conv.rank).lower()
    # The driver adds a bias only going forward, which a dgrad does as a transposed convolution.
    transposed = bool(conv.epilogue) and conv.direction == "dgrad"
    per_axis = dict(AXIS_FLAGS)
    if transposed:
        fields = geometry.swap_ends(fields)
        natural = geometry.transposed_size(fields | {"pad_right": conv.pad_left}, [0] * conv.rank)
        fields["extra"] = [a - b for a, b in zip(conv.input_size, natural, strict=True)]
        per_axis["extra"] = "trans_output_pad"
    settings = {name: fields[field] for field, name in COUNT_FLAGS.items()}
    for field, stem in per_axis.items():
        settings |= {f"{stem}_{axis}": n for axis, n in zip(axes, fields[field], strict=True)}
    if conv.rank == 3:
        settings["spatial_dim"] = 3
    layouts = {name: _as_activation(fields[field]) for field, name in LAYOUT_FLAGS.items()}
    if any(layout.endswith("C") for layout in layouts.values()):
        settings |= layouts
    if conv.epilogue:
        settings["bias"] = 1
    settings["mode"] = "trans" if transposed else "conv"
    settings["forw"] = DIRECTION_BITS[fields["direction"]]
    operation = next(word for word, dtype in DTYPES.items() if dtype == conv.dtype)
    pairs = " ".join(f"{spelled(name)} {value}" for name, value in settings.items())
    return f"MIOpenDriver {operation} {pairs} -t 1"


def _as_activation(layout: str) -> str:
    return layout.replace("O", "N").replace("I", "C")


def _expressible(conv: Conv) -> bool:
    axes = spatial_axes(conv.rank)
    layouts = {_as_activation(getattr(conv, field)) for field in LAYOUT_FLAGS}
    both_sides = [2 * pad for pad in conv.pad_left]
    sizes = conv.input_size, conv.kernel_size, conv.stride, conv.dilation, both_sides
    return (
        conv.rank > 1
        and not conv.quantized
        and not (conv.blocks or conv.input_ops or conv.filter_ops or conv.constant_filter)
        and (not conv.epilogue or (conv.epilogue == (Step("bias"),) and conv.direction != "wgrad"))
        and (conv.filter_dtype, conv.output_dtype) == (conv.dtype, default_output(conv.dtype))
        and layouts <= {f"NC{axes}", f"N{axes}C"}
        and tuple(map(shapes.output_size, *sizes)) == conv.output_size
    )
