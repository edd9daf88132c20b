"""An MLIR model as a list of problems, like any other source. The compiler runs in a child."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from tuner_service.backends import architectures, make_target
from tuner_service.compiler.invoke import CompileError, run_compiler
from tuner_service.compiler.proof import ELIDED
from tuner_service.errors import TunerError
from tuner_service.importers import BadLine, Item, Reading
from tuner_service.importers.reading import merge_into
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


def read_mlir(data: bytes, origin: str, flags: Sequence[str]) -> Reading:
    """`flags` are a target's: some change a model's ops before a spec meets them."""
    try:
        reading: Reading = isolation.call(
            f"{__name__}:_read", data, origin, flags, doing="reading it", timeout_s=_TIMEOUT_S
        )
    except TunerError as error:
        return Reading(errors=[BadLine(origin, None, str(error))])
    return reading


def _read(data: bytes, origin: str, flags: Sequence[str]) -> Reading:
    from tuner_service.compiler.reading import parse, walk

    from .layers import survey

    printed = [*flags, *ELIDED, "--mlir-print-debuginfo"]
    with tempfile.TemporaryDirectory(prefix="tuner-model-") as folder:
        Path(folder, "model.mlir").write_bytes(data)
        try:
            text = run_compiler(["model.mlir", *printed, "--compile-to=abi"], folder=Path(folder))
            # A function can name passes to run on it, and some passes write files.
            module = parse(text)
            for op in (op for op in walk(module.operation) if _OWN_PASSES in op.attributes):
                del op.attributes[_OWN_PASSES]
            phases = "--compile-from=abi", "--compile-to=preprocessing"
            source = module.operation.get_asm(enable_debug_info=True)
            found = survey(run_compiler([*printed, *phases], source=source))
        except CompileError as error:
            raise TunerError(f"IREE cannot compile it: {error}") from None
    items: dict[str, Item] = {}
    for layer in found.layers:
        merge_into(items, Item(layer.conv))
    causes = [*found.unsupported, *found.dynamic]
    if not (items or causes):
        causes.append("the model has no convolutions")
    return Reading(list(items.values()), [BadLine(origin, None, cause) for cause in causes])
