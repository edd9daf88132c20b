"""Compiles candidates, alone or several in one module, and proves that the compiler used them."""

import hashlib
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path

from tuner_service.records import Candidate, Module, Target, Trial, TrialStatus

from . import proof
from .inject import applying
from .invoke import CompileError, CompileTimeout, run_compiler
from .spec import Spec

Resources = Callable[[Sequence[Path], bytes, Target], dict[str, int]]
"""From the kernels' files and the module: a thread's `registers` and `spills`, `shared_memory`."""

_CACHED_PHASE = "executable-sources"
_MODULE = "module.vmfb"
_OUTPUT = f"-o={_MODULE}"
_TRANSFERS = [f"command_buffer.{kind}_buffer" for kind in ("fill", "copy", "update")]
_BARRIER = "hal.command_buffer.execution_barrier"


def build(
    source: str,
    spec: Spec,
    candidate: Candidate,
    resources: Resources,
    *,
    repeat: int = 1,
    scratch: Path | None = None,
    timeout_s: float = 600,
    cancelled: Callable[[], bool] = lambda: False,
) -> Module | Trial:
    """A failure is a trial with its reason. `repeat` runs each dispatch so often in one call."""
    started, target = time.monotonic(), spec.target

    def failed(status: TrialStatus, message: str) -> Trial:
        return Trial(candidate.knobs, status, message=message, compile_s=time.monotonic() - started)

    folder = Path(tempfile.mkdtemp(prefix="tuner-", dir=scratch))
    try:
        spec.write(folder)
        # Paths end up in the binaries, so relative ones let equal kernels have equal digests.
        arguments = [
            *(spec.flags() if candidate.entries else target.flags),
            f"--iree-hal-benchmark-dispatch-repeat-count={repeat}",
            "--iree-hal-dump-executable-binaries-to=binaries",
            "--mlir-disable-threading",
        ]
        if all(entry.stage == "codegen" for entry in candidate.entries):
            source = _up_to_codegen(source, target.flags)
            arguments.append(f"--compile-from={_CACHED_PHASE}")
        run = partial(run_compiler, folder=folder, timeout_s=timeout_s, cancelled=cancelled)
        # The dumps' paths would move a CPU's loops, and so change the default's time.
        dumps = proof.flags(Path("configs")) if candidate.entries or not target.threads else []
        run([*arguments, *dumps, _OUTPUT], source=source)
        entries = list(applying(candidate.entries, anchored=True))
        uses = proof.uses(entries, folder / "configs")
        if missing := [entry for entry in entries if not uses[entry]]:
            return failed("not_applied", f"the compiler did not use it for {missing[0].signature}")
        vmfb = (folder / _MODULE).read_bytes()
        # A module names the functions that it imports.
        if repeat > 1 and any(name.encode() in vmfb for name in _TRANSFERS):
            hal = repeat_transfers(run([*arguments, "--compile-to=hal"], source=source), repeat)
            run([*target.flags, "--compile-from=hal", _OUTPUT], source=hal)
            vmfb = (folder / _MODULE).read_bytes()
        binaries = sorted(folder.glob("binaries/*"))
        digest = hashlib.sha256(b"".join(map(Path.read_bytes, binaries)) or vmfb).hexdigest()[:16]
        used = resources(binaries, vmfb, target)
        launches = count_launches(proof.dumps(folder / "configs")[1]) if dumps else 1
        compile_s = time.monotonic() - started
        return Module(candidate, vmfb, digest, compile_s, repeat, used, launches=launches)
    except CompileTimeout as error:
        return failed("timeout", str(error))
    except CompileError as error:
        return failed("compile_error", str(error))
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def can_share(candidate: Candidate) -> bool:
    """Only a rewrite can be traced to its function: equal dispatches are merged later."""
    return all(entry.stage == "preprocessing" for entry in candidate.entries)


def build_together(
    source: str,
    spec: Spec,
    candidates: Mapping[str, Candidate],
    *,
    scratch: Path,
    timeout_s: float,
    cancelled: Callable[[], bool],
) -> dict[str, Module]:
    """Start-up dominates a small compile. Raises `CompileError`.

    By function, without those that did not get exactly their entries.
    """
    from . import traces

    started = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="tuner-", dir=scratch) as name:
        folder, dumps = Path(name), Path("configs")
        flags = spec.write(folder) if spec.entries else spec.target.flags
        arguments = [*flags, *proof.flags(dumps), "--mlir-disable-threading", _OUTPUT]
        run_compiler(
            arguments, source=source, folder=folder, timeout_s=timeout_s, cancelled=cancelled
        )
        vmfb = (folder / _MODULE).read_bytes()
        rewritten, configured = proof.dumps(folder / dumps)
    applied = traces.replaced(spec.entries, rewritten)
    each_s = (time.monotonic() - started) / len(candidates)
    return {
        function: Module(candidate, vmfb, _digest(candidate), each_s, function=function)
        for function, candidate in candidates.items()
        if set(applied.get(function, ())) == set(candidate.entries)
        and all(entry.marker in configured for entry in candidate.entries)
    }


def _digest(candidate: Candidate) -> str:
    """The kernels are linked into one binary, so their source is hashed instead."""
    markers = " ".join(entry.marker for entry in candidate.entries) or repr(candidate)
    return hashlib.sha256(markers.encode()).hexdigest()[:16]


@lru_cache(maxsize=2)
def _up_to_codegen(source: str, flags: tuple[str, ...]) -> str:
    """The part of a compile that no codegen spec changes."""
    return run_compiler([*flags, f"--compile-to={_CACHED_PHASE}"], source=source)


def count_launches(configured: str) -> int:
    """Launches in a printed module's public functions. Initializers do not count."""
    bodies = re.findall(r"^  util\.func public .*?^  }", configured, re.M | re.S)
    return len(re.findall(r"stream\.cmd\.(?:dispatch|fill|copy) ", "".join(bodies)))


def repeat_transfers(hal: str, count: int) -> str:
    """IREE's repeat count leaves out fills and copies, which would then look free."""
    from iree.compiler import ir

    from .reading import parse, walk

    module = parse(hal)
    for op in [op for op in walk(module.operation) if op.name.removeprefix("hal.") in _TRANSFERS]:
        barrier = next(each for each in op.block.operations if each.name == _BARRIER)
        for _ in range(count - 1):
            op.clone(ir.InsertionPoint(op))
            barrier.operation.clone(ir.InsertionPoint(op))
    return str(module)
