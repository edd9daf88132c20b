"""A bundle: compiled candidates and the scheduler's own code in one archive that Python can run.

Nothing is ever unpacked from it, so a name inside it cannot reach the disk.
"""

import io
import pickle
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from importlib import import_module
from pathlib import Path
from typing import Any, Self

from tuner_service.backends import backend_of
from tuner_service.errors import InputError, TunerError
from tuner_service.problem import Conv
from tuner_service.process.cores import usable_cpus
from tuner_service.records import DEFAULT, Candidate, Knobs, Module, Pins, Target, Trial

from .launches import can_repeat, fitting_repeat, least_seconds
from .toolchain import Compiler

_COMPILE_TIMEOUT_S = 120
_CONTENTS = "contents.pickle"
"""A bundle is a program anyway, and the code that reads this comes with it."""
_PACKAGE = Path(__file__).parents[1]
_CODE = ("backends", "compiler", "problem", "process", "records", "runtime", "search", "tuning")
_LIBRARIES = ("filelock", "threadpoolctl")  # Pure Python, so they run from the archive.
_MAIN = "from tuner_service.tuning.standalone import main\n\nmain()\n"


@dataclass
class Packed:
    """One problem's compiled candidates. It is both a `Toolchain` and its `Space`."""

    conv: Conv
    plain: list[Module | Trial]
    """With repeated dispatches, and without, in case they cannot be repeated."""
    modules: list[Module]
    """Most promising first."""
    failures: list[Trial]
    """The candidates that did not compile or apply."""
    default_config: dict[str, Any]
    generator: int
    launch_probe: Module | None = None
    defaults: Sequence[Candidate] = (DEFAULT,)
    missing = ""  # Reported when the bundle was made.

    @cached_property
    def points(self) -> list[Knobs]:
        return [module.candidate.knobs for module in self.modules]

    def config(self, knobs: Knobs) -> dict[str, Any]:
        return self.candidate(knobs).config

    def candidate(self, knobs: Knobs) -> Candidate:
        return self.modules[self.points.index(knobs)].candidate

    @property
    def space(self) -> Self:
        return self

    def build(self, candidate: Candidate, *, repeat: int, **_: object) -> Module | Trial:
        if candidate.entries:
            return self.modules[self.points.index(candidate.knobs)]
        return self.plain[-1 if repeat == 1 else 0]

    def probe(self) -> Module | None:
        return self.launch_probe


def compile_ahead(conv: Conv, target: Target, count: int, pins: Pins = Pins()) -> Packed:
    """Compiles the most promising candidates for a device that is elsewhere."""
    compiler = Compiler(conv, target, pins)
    space = compiler.space
    repeating = can_repeat(conv) and not backend_of(target).uses_cpu(target)
    repeat = fitting_repeat(least_seconds(conv)) if repeating else 1
    job = partial(compiler.build, timeout_s=_COMPILE_TIMEOUT_S)
    with ThreadPoolExecutor(len(usable_cpus())) as pool:
        plain = pool.map(lambda n: job(DEFAULT, repeat=n), dict.fromkeys((repeat, 1)))
        built = list(
            pool.map(partial(job, repeat=repeat), map(space.candidate, space.points[:count]))
        )
    packed = Packed(conv, list(plain), [], [], space.default_config, compiler.generator)
    if repeating and isinstance(probe := compiler.probe(), Module):
        packed.launch_probe = probe
    default = packed.plain[0]
    seen = {default.binary}
    for outcome in built:
        if isinstance(outcome, Trial):
            packed.failures.append(outcome)
        elif outcome.binary in seen:
            packed.failures.append(outcome.trial("duplicate", "the same kernels as an earlier one"))
        else:
            seen.add(outcome.binary)
            packed.modules.append(outcome)
    if not isinstance(default, Module) and not packed.modules:
        raise TunerError(
            f"{conv.notation}: nothing compiles, not even the default: {default.message}"
        )
    return packed


def pack(target: Target, problems: Sequence[Packed]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(_CONTENTS, pickle.dumps((target, problems), protocol=5))
        archive.writestr("__main__.py", _MAIN)
        for name, path in _code_files():
            archive.writestr(name, path.read_bytes())
    return buffer.getvalue()


def unpack(path: Path) -> tuple[Target, Sequence[Packed]]:
    """The checksum is tested before anything is unpickled."""
    try:
        with zipfile.ZipFile(path) as archive:
            data = archive.read(_CONTENTS)
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError) as error:
        raise InputError(f"{path}: the bundle is damaged ({error}); copy it again") from None
    target, problems = pickle.loads(data)
    return target, problems


def _code_files() -> Iterator[tuple[str, Path]]:
    for pattern in "*.py", *(f"{package}/**/*.py" for package in _CODE):
        for path in sorted(_PACKAGE.glob(pattern)):
            yield path.relative_to(_PACKAGE.parent).as_posix(), path
    for name in _LIBRARIES:
        origin = Path(str(import_module(name).__file__))
        top = origin.parent if origin.name == "__init__.py" else origin
        for path in sorted(top.rglob("*.py")) or [origin]:
            yield path.relative_to(top.parent).as_posix(), path
