"""Writes each region of an ONNX model as a model of its own. It runs in a child."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
from onnx import ModelProto, TensorProto, helper, numpy_helper
from onnx.external_data_helper import uses_external_data

from tuner_service.importers.onnx.shapes import arguments, name_of
from tuner_service.importers.sizes import fixed_sizes

from ..onnx.files import array_of, load, standard
from ..onnx.reading import names_read
from ..unsupported import Obstacle, Unsupported
from .region import Region
from .stages import is_ours, stages_of
from .surveying import Step, Survey, survey

_NOTES = ("doc_string", "metadata_props")
"""Exporters put stack traces there, with the paths of their machine."""


def cut_file(
    path: Path, dims: Mapping[str, Sequence[int]], folder: Path, weights: bool
) -> list[Region]:
    """In the order in which they run. If no node needs ONNX Runtime, the file is the only one."""
    model = standard(load(path, fixed_sizes(dims)))
    for info in *model.graph.input, *model.graph.output:
        if info.type.WhichOneof("value") not in (None, "tensor_type"):
            cause = "a package takes and gives only tensors"
            raise Unsupported(str(path), [Obstacle(info.name, "an argument or a result", cause)])
    found = survey(model, path, {name: max(sizes) for name, sizes in dims.items()})
    if not any(step.obstacle for step in found.steps):
        return [_whole(model, path)]
    stages, results = stages_of(found.steps), [each.name for each in model.graph.output]
    regions = list[Region]()
    homes = {name: n for step, n in stages.items() if not step.derived for name in step.node.output}
    # A result that follows from constants and sizes may be of a type that no module has.
    last, known = max(homes.values()), {*homes, *(x.name for x in arguments(model.graph))}
    homes |= {name: last + is_ours(last) for name in results if name not in known}
    order, wanted = sorted({*homes.values()}), set(results)
    for number, stage in reversed([*enumerate(order, 1)]):
        own = [step for step in found.steps if stages[step] == stage and not step.derived]
        outputs = [name for name, home in homes.items() if home == stage and name in wanted]
        if not outputs:
            continue
        part = _part(model, found, own, outputs, f"region{number}")
        wanted.update(inputs := [each.name for each in part.graph.input])
        file = _saved(part, folder, path.parent, weights, is_ours(stage))
        names = [name_of(step.node) for step in own]
        obstacles = [step.obstacle for step in own if step.obstacle]
        regions.insert(0, Region(file, is_ours(stage), inputs, outputs, names, obstacles))
    return regions


def whole_file(path: Path) -> Region:
    return _whole(load(path, {}), path)


def _whole(model: ModelProto, path: Path) -> Region:
    inputs, outputs = (
        [x.name for x in side] for side in (arguments(model.graph), model.graph.output)
    )
    names = [name_of(node) for node in model.graph.node if node.op_type != "Constant"]
    return Region(path, True, inputs, outputs, names, [])


def _part(
    model: ModelProto, found: Survey, own: Iterable[Step], outputs: Sequence[str], title: str
) -> ModelProto:
    """With the derived steps and the weights that it reads."""
    chosen, nodes, wanted = set(own), [], dict.fromkeys(outputs)
    for step in reversed(found.steps):
        needed = (name in wanted and name not in found.constants for name in step.node.output)
        if (step.derived or step in chosen) and any(needed):
            nodes.append(step.node)
            wanted |= dict.fromkeys(names_read(step.node))
    made = {name for node in nodes for name in node.output}
    known = {x: found.constants[x] for x in wanted if x in found.constants and x not in made}
    weights = [*model.graph.initializer, *(x.values for x in model.graph.sparse_initializer)]
    inner = made | {x.name for x in weights} | set(known)
    part = ModelProto(
        ir_version=max(model.ir_version, 4),  # From 4 on, a weight need not be an input.
        opset_import=model.opset_import,
        functions=model.functions,
    )
    graph = part.graph
    graph.name = title
    graph.node.extend(reversed(nodes))
    for name, kind in found.types.items():
        if name in wanted and name not in inner:
            graph.input.append(helper.make_value_info(name, kind))
    graph.output.extend(map(helper.make_empty_tensor_value_info, outputs))
    graph.initializer.extend(x for x in model.graph.initializer if x.name in wanted)
    graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in known.items())
    sparse = model.graph.sparse_initializer
    graph.sparse_initializer.extend(x for x in sparse if x.values.name in wanted)
    return part


def _saved(part: ModelProto, folder: Path, source: Path, weights: bool, ours: bool) -> Path:
    """Without `weights`, it still refers to large external data, which nothing will read."""
    external = False
    for each in _messages(part):
        for note in _NOTES:
            if hasattr(each, note):
                each.ClearField(note)
        stored_apart = isinstance(each, TensorProto) and uses_external_data(each)
        if stored_apart and (weights or len(each.dims) < 2):
            each.CopyFrom(numpy_helper.from_array(array_of(each, source, weights), each.name))
            external = True
    path = folder / f"{part.graph.name}.onnx"
    # A protobuf holds at most 2 GiB.
    apart = external and weights and ours
    onnx.save_model(part, path, save_as_external_data=apart, location=f"{path.stem}.data")
    return path


def _messages(message: Any) -> Iterator[Any]:
    yield message
    if not isinstance(message, TensorProto):
        for field, value in message.ListFields():
            if field.message_type:
                for each in [value] if hasattr(value, "ListFields") else value:
                    yield from _messages(each)
