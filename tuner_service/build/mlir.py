"""A model as a file that `iree-compile` reads."""

import os
import re
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tuner_service.compiler.deferred import DEFERRING, Deferred, Gaps
from tuner_service.compiler.flags import FUSE_PADDING, value_of
from tuner_service.compiler.invoke import CompileError, run_compiler
from tuner_service.compiler.proof import ELIDED
from tuner_service.errors import InputError

if TYPE_CHECKING:
    from .imported.survey import Survey

COMPILE_TIMEOUT_S = 6 * 3600
_PASSES = "--iree-preprocessing-pass-pipeline"
_HALF = "stream"
_WAYS_ROUND = {
    "failed to distribute": "--iree-codegen-llvmgpu-use-reduction-vector-distribution=false",
    "Failed to anaysis the reduction": "--iree-dispatch-creation-enable-split-reduction=false",
}
"""By the words of IREE's error, a flag with which it compiles a GPU's reduction more plainly."""
_TRACING = "--iree-hal-dump-"
_Guard = Callable[[Any], bool]
"""Edits a parsed module, and says whether it changed anything."""


@dataclass(frozen=True)
class Mlir:
    origin: Path
    """The model's own file, which errors name."""
    path: Path
    scratch: Path
    from_onnx: bool = False
    unbound: Sequence[str] = ()
    """The names of an ONNX model's sizes that have no value."""
    note: str = ""
    """What the user should know of how it was read."""
    planned: bool = False
    deferred: Deferred | None = None

    def compile(self, arguments: Sequence[str]) -> str:
        try:
            return run_compiler(
                [str(self.path.absolute()), *arguments], timeout_s=COMPILE_TIMEOUT_S
            )
        except CompileError as error:
            for words, flag in _WAYS_ROUND.items():
                if words in str(error) and flag not in arguments:
                    return self.compile([*arguments, flag])
            traces = [each for each in arguments if each.startswith(_TRACING)]
            if traces and self.from_onnx and "loc(" not in str(error):
                # With those, an error's place is a line of a trace and not a node.
                self.compile([each for each in arguments if each not in traces])
            cause = _of_a_node(str(error)) if self.from_onnx else f"it: {error}"
            raise InputError(f"{self.origin}: IREE cannot compile {cause}") from None

    def build(self, flags: Sequence[str], module: Path, *, keeping: bool) -> tuple[bytes, Gaps]:
        """The module without the deferred weights, for `write`.

        With `keeping`, it holds on to its temporary memory from call to call. That compiles in
        halves, with any weights as text between: IREE's bytecode loses them there.
        """
        source, pools, flags = self, list[Gaps](), [*flags, *(DEFERRING if self.deferred else ())]
        resumed: list[str] = []
        for phase, guards in self._guards(flags).items():
            part = module.with_suffix(f".{phase}.mlirbc")
            stop = f"--compile-to={phase}", "--emit-mlir-bytecode", f"-o={part}"
            source.compile([*flags, *resumed, *stop])
            _rewrite(part, guards)
            source, resumed = replace(self, path=part), [f"--compile-from={phase}"]
        if keeping or self.deferred:
            half, whole = module.with_suffix(".mlir"), [f for f in flags if f not in ELIDED]
            source.compile([*whole, *resumed, f"--compile-to={_HALF}", f"-o={half}"])
            if keeping:
                from tuner_service.compiler.transients import keep_transients

                keep_transients(half)
            if self.deferred:
                text, pools = self.deferred.restored(half.read_text())
                half.write_text(text)
            source, resumed = replace(self, path=half), [f"--compile-from={_HALF}"]
        source.compile([*flags, *resumed, f"-o={module}"])
        built = module.read_bytes()
        built, gaps = self.deferred.cut(built, pools) if self.deferred else (built, [])
        # Its debug information names that folder, and on a GPU no flag strips that.
        folder = os.fsencode(module.parent)
        return built.replace(folder, b"_" * len(folder)), gaps

    def _guards(self, flags: Sequence[str]) -> dict[str, list[_Guard]]:
        """Against IREE's faults, by the phase that each rewrites."""
        from tuner_service.compiler.barriers import guard_later_results
        from tuner_service.compiler.padding import fence_dynamic_pads, rewrite_lone_pads

        at_flow: list[_Guard] = [guard_later_results] * self.planned
        if value_of(flags, FUSE_PADDING) in ("", "true", "1"):
            return {"abi": [fence_dynamic_pads], "flow": [*at_flow, rewrite_lone_pads]}
        return {"flow": at_flow} if at_flow else {}

    def write(self, module: Path, built: bytes, gaps: Gaps) -> None:
        with module.open("wb") as file:
            file.writelines(self.deferred.filled(built, gaps) if self.deferred else [built])

    def preprocessed(self, flags: Sequence[str], phase: str = "preprocessing") -> str:
        """At the phase where a preprocessing spec meets it, without its weights."""
        return self.compile([*flags, f"--compile-to={phase}", "--mlir-print-debuginfo", *ELIDED])

    def survey(self, of_target: Sequence[str], others: Sequence[str] = ()) -> "Survey":
        """With no target it stops a phase earlier, which makes it safe for uploads.

        A function can name passes for preprocessing, and some passes write files.
        """
        from .imported.survey import survey

        phase = "preprocessing" if of_target else "abi"
        found = survey(self.preprocessed([*of_target, *others], phase))
        if (plain := [flag for flag in of_target if not flag.startswith(_PASSES)]) != [*of_target]:
            found = found.as_before(survey(self.preprocessed([*plain, *others])))
        return replace(found, unbound=list(self.unbound)) if self.from_onnx else found

    def with_views(self, flags: Sequence[str] = ()) -> Path:
        """At the phase where every front end's functions take buffer views."""
        path = Path(tempfile.mkdtemp(dir=self.scratch), "abi.mlirbc")
        self.compile([*flags, "--compile-to=abi", "--emit-mlir-bytecode", f"-o={path}"])
        return path


def _rewrite(path: Path, guards: Sequence[_Guard]) -> None:
    from tuner_service.compiler.reading import parse

    module = parse(path.read_bytes())
    changed = [guard(module) for guard in guards]
    if any(changed):
        with path.open("wb") as file:
            module.operation.write_bytecode(file)


def _of_a_node(error: str) -> str:
    """The compiler's error in an ONNX model: the node, its op, and the words up to any MLIR."""
    if not (found := re.search(r'loc\([^"]*"(.*?)".*?\): ([^:%<]*)', error)):
        return f"it: {error}"
    op = "".join(re.findall(r'"onnx\.(\w+)"', error)[:1])
    return f"node {found[1]!r}{op and f' ({op})'}: {found[2].strip()}"
