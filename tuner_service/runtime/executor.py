"""One function of one module, called with NumPy's arrays."""

import ctypes
import re
import threading
from collections.abc import Sequence
from functools import cache

import iree.runtime as rt

from tuner_service.errors import InputError, TunerError
from tuner_service.problem.reference import Array
from tuner_service.process.cores import physical_cores

from .drivers import without_places
from .machine import Machine
from .manifest import INTO, Manifest, reflected
from .requirements import driver_for
from .signature import Signature

_IREE_ERRORS = (RuntimeError, ValueError, IndexError, NotImplementedError)
_opening = threading.Lock()
rt._binding.disable_leak_checker()  # Or it lists, at exit, whatever is still in use.


class ModuleExecutor:
    """An `Executor`. It takes one call at a time."""

    def __init__(self, module: bytes, device: str | None = None, function: str | None = None):
        manifest = Manifest.of(module)
        self.device, self.threads = _place(driver_for(module), manifest, device)
        try:
            with _opening:
                self._machine = _machine(self.device, self.threads)
        except _IREE_ERRORS as error:
            built_for = f" ({manifest.arch})" * bool(manifest.arch)
            cause = "it has too few" if isinstance(error, IndexError) else without_places(error)
            raise InputError(
                f"needs the device {self.device}{built_for}, which this machine lacks: {cause}"
            ) from None
        try:
            loaded = self._machine.read(module)
        except _IREE_ERRORS as error:
            raise InputError(f"is no module for this IREE: {without_places(error)}") from None
        function, self.signature = _entry_point(loaded, manifest, function)
        try:
            self._program = self._machine.start(loaded, function)
        except _IREE_ERRORS as error:
            raise InputError(f"does not load on {self.device}: {without_places(error)}") from None
        self._dtypes = [info.dtype for info in self.signature.outputs]

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        machine, program = self._machine, self._program
        try:
            program.bind(list(map(machine.argument, arrays)))
            return list(map(machine.result, program.call(), self._dtypes))
        except _IREE_ERRORS as error:
            # A module checks what its signature cannot say, such as a size that is too small.
            kind = InputError if "INVALID_ARGUMENT" in str(error) else TunerError
            raise kind(f"the call failed: {without_places(error)}") from None
        finally:
            program.bind([])


@cache
def _machine(uri: str, threads: int | None) -> Machine:
    """It is never freed: a buffer that outlives its device crashes, even as Python exits."""
    machine = Machine(uri, threads, pooled=True)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(machine))
    return machine


def _place(driver: str | None, manifest: Manifest, asked: str | None) -> tuple[str, int | None]:
    """The device's URI, and its threads if it is the CPU."""
    threads = min(manifest.threads or physical_cores(), physical_cores())
    on_cpu = "local-sync" if threads == 1 else "local-task"
    uri = asked or (on_cpu if driver in (None, "local") else str(driver))
    name, _, ordinal = uri.partition("://")
    if not re.fullmatch(r"[0-9]*", ordinal):
        raise InputError(f"{uri!r:.80} is no device: write it as local-task or cuda://0")
    if driver not in (None, name, name.partition("-")[0]):
        fitting = "local-sync or local-task" if driver == "local" else driver
        raise InputError(f"is built for {fitting}, not for {uri!r:.80}")
    if name == "local-task":
        return uri, threads if threads > 1 else physical_cores()
    return uri, 1 if name == "local-sync" else None


def _entry_point(
    module: rt.VmModule, manifest: Manifest, asked: str | None
) -> tuple[str, Signature]:
    exported = [
        x for x in module.function_names if x != "__init" and not x.endswith(("$async", INTO))
    ]
    names = list(manifest.functions) or exported
    name = asked if asked is not None else names[0] if len(names) == 1 else "main"
    if name not in (*names, *exported):
        raise InputError(f"choose one of its functions: {', '.join(map(repr, names)) or 'none'}")
    if not (function := module.lookup_function(name)):
        raise InputError(f"is damaged: it lacks its function {name!r}")
    declaration = function.reflection.get("iree.abi.declaration", "")
    if signature := manifest.functions.get(name) or reflected(declaration):
        return name, signature
    if declaration:
        raise InputError(f"only functions of tensors can be called, and it has {declaration}")
    raise InputError(f"does not say what {name!r} takes: build it again with `tuner compile`")
