"""Which functions an ONNX model needs for several sizes. It runs in a child."""

from collections.abc import Mapping
from pathlib import Path

import onnx
import onnx.inliner

from tuner_service.errors import InputError
from tuner_service.importers.onnx import shapes
from tuner_service.importers.sizes import combinations

from .choosing import Choices, Cut
from .independence import Unproved, independent


def choices_for(source: Path, dims: Mapping[str, list[int]]) -> tuple[Choices, str]:
    """And what the user should know of the sizes that are not listed, if anything."""
    try:
        model = onnx.load(source, format="protobuf", load_external_data=False)
        shapes.drop_weights(model)
        model = onnx.inliner.inline_local_functions(model) if model.functions else model
    except Exception as error:  # ONNX's native code raises errors of many unrelated classes.
        raise InputError(f"{source}: not a valid ONNX model: {error}") from None
    shapes.bind(model, {name: sizes[0] for name, sizes in dims.items() if len(sizes) == 1})
    weights = {tensor.name for tensor in model.graph.initializer}
    places: dict[str, list[tuple[int, int]]] = {}
    for argument, value in enumerate(v for v in model.graph.input if v.name not in weights):
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            if dim.dim_param in dims:
                places.setdefault(dim.dim_param, []).append((argument, axis))
    several = {name: dims[name] for name in places}
    cuts, cause = [], ""
    for symbol in sorted(places, key=lambda name: min(axis for _, axis in places[name])):
        rest = combinations({name: sizes for name, sizes in several.items() if name != symbol})
        try:
            cuts = [Cut(symbol, others, *independent(model, symbol, others)) for others in rest]
            break
        except (Unproved, onnx.shape_inference.InferenceError) as error:
            cause = cause or f", since the work cannot be cut along {symbol}: {error}"
    left = [name for name in places if not cuts or name != cuts[0].symbol]
    note = f"an unlisted size of {' or '.join(left)} runs on IREE's own code{cause * (not cuts)}"
    return Choices(places, combinations(several), cuts, bool(left)), note if left else ""
