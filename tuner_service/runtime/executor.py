"""One function of one module, called with NumPy's arrays."""

import ctypes
import re
import threading
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import cache
from typing import Any

import iree.runtime as rt

from tuner_service.errors import InputError, TunerError
from tuner_service.problem.reference import Array
from tuner_service.process.cores import physical_cores

from .cuda_tensors import CudaTensor, wait_for_card
from .drivers import without_places
from .machine import Machine, Program, is_aligned
from .manifest import GIVE, RESULTS, TAKE_BACK, Manifest, reflected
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
            raise InputError(f"is damaged, or not for this IREE: {without_places(error)}") from None
        function, self.signature = _entry_point(loaded, manifest, function)
        try:
            self._program = self._machine.start(loaded, function)
        except _IREE_ERRORS as error:
            raise InputError(f"does not load on {self.device}: {without_places(error)}") from None
        self._dtypes = [info.dtype for info in self.signature.outputs]
        setters = filter(None, map(loaded.lookup_function, (GIVE, TAKE_BACK)))
        self._setters = list(map(self._program.sibling, setters))
        self.card = self._machine.card

    def borrow(self, capsule: object) -> CudaTensor:
        return self._machine.borrow(capsule)

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        machine = self._machine
        if self.card is not None and machine.has_lent:
            wait_for_card(self.card)
        results = self._call(self._program, map(machine.argument, arrays))
        return list(map(machine.result, results, self._dtypes))

    def on_card(
        self, arrays: Sequence[Array | CudaTensor], out: Sequence[CudaTensor]
    ) -> list[CudaTensor]:
        """With `out`, the results are written there. The caller checks their shapes."""
        machine = self._machine
        assert self.card is not None
        wait_for_card(self.card)
        with ExitStack() as lending:
            if self._setters and out and all(map(is_aligned, out)):
                lending.callback(self._call, self._setters[1], ())
                self._call(self._setters[0], map(machine.on_card, out))
            given = (
                machine.on_card(each) if isinstance(each, CudaTensor) else machine.argument(each)
                for each in arrays
            )
            results = list(map(machine.lend, self._call(self._program, given), self._dtypes))
        for result, own in zip(results, out, strict=False):
            if result.shape == own.shape and result.memory != own.memory:
                machine.copy(result.view.get_buffer(), own.view.get_buffer())
        return results

    def _call(self, program: Program, arguments: Iterable[Any]) -> list[Any]:
        try:
            program.bind(list(arguments))
            return program.call()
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
    exported = [x for x in module.function_names if x != "__init" and not x.endswith("$async")]
    exported = [name for name in exported if not name.startswith(RESULTS)]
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
