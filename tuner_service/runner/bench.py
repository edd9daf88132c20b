"""What runs inside the child process: one problem's data on one device."""

import pickle
import sys
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from tuner_service.files import write_atomically
from tuner_service.problem import Conv
from tuner_service.problem.reference import Array
from tuner_service.records import Timing

from .cases import Case, make_case
from .estimate import Series
from .machine import Machine, Program
from .stopwatch import Sample
from .timing import Contestant, Trials, race


class Loader:
    def __init__(self, uri: str, threads: int | None) -> None:
        self._machine = Machine(uri, threads)

    def load(self, vmfb: bytes) -> None:
        self._machine.load(vmfb)


class Bench:
    """Modules take the problem's arguments and then a buffer for the result."""

    def __init__(self, uri: str, threads: int | None, conv: Conv, scratch: Path) -> None:
        self._machine = Machine(uri, threads)
        self._conv, self._scratch = conv, scratch
        self._case = self._load_case(real=False)
        self._arguments = self._upload(self._case)
        self._trials = Trials()

    def measure(self, vmfb: bytes, repeat: int, best_us: float) -> Timing | str:
        """Its time, or what is wrong with its result."""
        program = self._machine.load(vmfb)
        got, first = self._run(program, self._case, self._arguments)
        if wrong := self._case.mismatch(got):
            return wrong
        contestant = Contestant(program.sample, repeat, first.seconds)
        return self._trials.time(contestant, first, best_us / 1e6)

    def race(self, modules: list[tuple[bytes, int]], least_s: float, most_s: float) -> list[Series]:
        """Each module comes with its repeat count. The first is the baseline."""
        result = self._machine.upload(self._case.poison, self._conv.output_dtype)
        field = []
        for vmfb, repeat in modules:
            program = self._machine.load(vmfb)
            program.bind([*self._arguments, result.get_buffer()])
            field.append(Contestant(program.sample, repeat))
        return race(field, least_s, most_s)

    def prepare_real_values(self) -> None:
        if not self._path(real=True).exists():
            self._load_case(real=True)

    def verify(self, vmfb: bytes) -> float | str:
        """Its largest error on real-valued data, or what is wrong."""
        case = self._load_case(real=True)
        got, _ = self._run(self._machine.load(vmfb), case, self._upload(case))
        return case.mismatch(got) or case.error(got)

    def _run(self, program: Program, case: Case, arguments: list[Any]) -> tuple[Array, Sample]:
        result = self._machine.upload(case.poison, self._conv.output_dtype)
        program.bind([*arguments, result.get_buffer()])
        first = program.sample(1)
        return self._machine.download(result), first

    def _upload(self, case: Case) -> list[Any]:
        pairs = zip(case.arguments, self._conv.arguments, strict=True)
        return [self._machine.upload(values, dtype) for values, (_, dtype) in pairs]

    def _load_case(self, real: bool) -> Case:
        """Kept on disk, so that the child that follows a crash need not compute it again."""
        path = self._path(real)
        if path.exists():
            case: Case = pickle.loads(path.read_bytes())
        else:
            case = make_case(self._conv, real=real)
            write_atomically(path, pickle.dumps(case))
        return case

    def _path(self, real: bool) -> Path:
        return self._scratch / f"{self._conv.key}-{'real' if real else 'integer'}.case"


def main() -> None:
    """Answers each (method, arguments) with (succeeded, value), until the parent hangs up."""
    parent = Connection(int(sys.argv[1]))
    bench: Bench | Loader | None = None
    while True:
        try:
            method, arguments = parent.recv()
        except EOFError:
            return
        try:
            if bench is None:
                uri, threads, conv, _ = arguments
                bench, value = Bench(*arguments) if conv else Loader(uri, threads), None
            else:
                value = getattr(bench, method)(*arguments)
        except Exception as error:
            parent.send((False, f"{type(error).__name__}: {error}"[:600]))
            return
        parent.send((True, value))
