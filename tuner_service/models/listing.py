"""An MLIR model as a list of problems, like any other source. The compiler runs in a child."""

import os
import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from tuner_service.backends import architectures, make_target
from tuner_service.compiler.invoke import CompileError, run_compiler
from tuner_service.compiler.proof import ELIDED
from tuner_service.errors import TunerError
from tuner_service.importers import BadLine, Item, Reading
from tuner_service.importers.reading import merge_into
from tuner_service.importers.sizes import Dims
from tuner_service.process import isolation
from tuner_service.schemas.fleet import TargetView

_TIMEOUT_S = 120
_OWN_PASSES = "preprocessing_pipeline"


def flags_of(stored: Callable[[str | None], TargetView], name: str | None) -> Sequence[str]:
    """A name that means no target is reported where the batch is submitted."""
    try:
        return stored(name).to_record().flags
    except TunerError:
        return make_target(name).flags if name and name in architectures() else ()


def read_mlir(data: bytes, origin: str, flags: Sequence[str], dims: Dims | None = None) -> Reading:
    """`flags` are a target's: some change a model's ops before a spec meets them."""
    try:
        reading: Reading = isolation.call(
            f"{__name__}:_read", data, origin, flags, dims, doing="reading it", timeout_s=_TIMEOUT_S
        )
    except TunerError as error:
        return Reading(errors=[BadLine(origin, None, str(error))])
    return reading


def _read(data: bytes, origin: str, flags: Sequence[str], dims: Dims | None) -> Reading:
    from tuner_service.compiler.reading import parse, walk

    from .dynamic.freezing import freeze
    from .dynamic.joining import save
    from .layers import survey

    printed = [*flags, *ELIDED, "--mlir-print-debuginfo"]
    name = re.sub(r"^\W|[^\w.-]", "_", os.path.basename(origin)[-100:], flags=re.A) or "model"
    with tempfile.TemporaryDirectory(prefix="tuner-model-") as folder:
        (path := Path(folder, name)).write_bytes(data)
        try:
            module = parse(run_compiler([name, *printed, "--compile-to=abi"], folder=path.parent))
            # A function can name passes to run on it, and some passes write files.
            for op in (op for op in walk(module.operation) if _OWN_PASSES in op.attributes):
                del op.attributes[_OWN_PASSES]
            save(module, path)
            if dims:
                freeze(path, path, dims)
            found = survey(run_compiler([str(path), *printed, "--compile-to=preprocessing"]))
        except CompileError as error:
            raise TunerError(f"IREE cannot compile it: {error}") from None
    items: dict[str, Item] = {}
    for layer in found.layers:
        merge_into(items, Item(layer.conv))
    causes = [*found.unsupported, *filter(None, [found.left_dynamic])]
    if not (items or causes):
        causes.append("the model has no convolutions")
    return Reading(list(items.values()), [BadLine(origin, None, cause) for cause in causes])
