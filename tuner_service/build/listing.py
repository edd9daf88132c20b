"""A model's layers as a list of problems, read in a child so that the caller loads no IREE."""

import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import IO

from tuner_service.errors import TunerError
from tuner_service.importers import Reading
from tuner_service.importers.sizes import Dims
from tuner_service.listener import Listener
from tuner_service.process import isolation
from tuner_service.schemas.jobs import ModelLayers
from tuner_service.text import BadLine

from .flags import UserFlags
from .layers import Layers, layers_to_tune
from .model import kind_of

_TIMEOUT_S = 120
_MOST_WITH_WEIGHTS = 32 * 2**20


def read_model(stream: IO[bytes], origin: str, dims: Dims) -> tuple[Reading, list[ModelLayers]]:
    name = re.sub(r"^\W|[^\w.-]", "_", os.path.basename(origin)[-100:], flags=re.A) or "model"
    with tempfile.TemporaryDirectory(prefix="tuner-model-") as folder:
        with (path := Path(folder, name)).open("wb") as file:
            shutil.copyfileobj(stream, file)
        try:
            layers, errors = isolation.call(
                f"{__name__}:_read", path, dims, doing="reading it", timeout_s=_TIMEOUT_S
            )
        except TunerError as error:
            layers, errors = Layers([]), [str(error)]
    for model in layers.models:
        model.name = origin
    causes = (each.removeprefix(f"{path}: ").replace(f"{folder}{os.sep}", "") for each in errors)
    bad = [BadLine(origin, None, cause) for cause in causes]
    return Reading(layers.items, bad), layers.models


def _read(path: Path, dims: Dims) -> tuple[Layers, list[str]]:
    from tuner_service.importers.onnx.weights import strip_weights

    listener = Listener()
    try:
        if kind_of(path) == "onnx" and path.stat().st_size > _MOST_WITH_WEIGHTS:
            strip_weights(path)
        layers = layers_to_tune([path], lambda: None, UserFlags.parse([]), dims, True, listener)
    except TunerError as error:
        return Layers([]), listener.warnings or [str(error)]
    return layers, layers.left_out
