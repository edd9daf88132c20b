"""The regions of a model's file, each as a model that can be planned and built."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tuner_service.errors import TunerError
from tuner_service.graph.regions.region import Region
from tuner_service.importers.sizes import listed
from tuner_service.listener import Listener
from tuner_service.process import isolation

from ..model import Model, kind_of

_CUTTING = "tuner_service.graph.regions.cutting"


def regions_of(model: Model) -> Sequence[Region]:
    """A model that can be planned as a whole is not cut."""
    path, doing = model.path, f"cutting {model.path}"
    if _alike(model, path, weights=False, listener=Listener()).plan:
        return [isolation.call(f"{_CUTTING}:whole_file", path, doing=doing)]
    return _cut(model)


def planned_regions(model: Model) -> list[Model]:
    """Of a model that has no plan as a whole. None if it cannot be cut."""
    try:
        regions = _cut(model) if kind_of(model.path) == "onnx" else []
    except TunerError:
        return []
    parts = (model_of(x, model) for x in regions if x.ours and x.path != model.path)
    return [part for part in parts if part.plan]


def _cut(model: Model) -> Sequence[Region]:
    arguments = model.path, listed(model.dims), model.scratch, model.weights
    return list(isolation.call(f"{_CUTTING}:cut_file", *arguments, doing=f"cutting {model.path}"))


def model_of(region: Region, whole: Model) -> Model:
    """Its messages go to the whole model's listener, and name no temporary folder."""

    def tell(text: str) -> None:
        text = text.replace(f"{whole.scratch}{os.sep}", "")
        warning = text.removeprefix("warning: ")
        (whole.listener.note if warning == text else whole.listener.warn)(warning)

    return _alike(whole, region.path, whole.weights, Listener(tell))


def _alike(model: Model, path: Path, weights: bool, listener: Listener) -> Model:
    scratch = Path(tempfile.mkdtemp(dir=model.scratch))
    return Model(path, model.dims, scratch, weights, listener, model.child, model.precision)
