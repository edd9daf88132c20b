"""A CPU target, with `host` resolved by the compiler itself."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from tuner_service.compiler.flags import overridden, value_of
from tuner_service.compiler.invoke import CompileError, compiler_version, run_compiler
from tuner_service.errors import InputError
from tuner_service.records import Target

from . import caches

_X86 = ("x86-64-v2", "x86-64-v3", "x86-64-v4", "haswell", "skylake-avx512", "sapphirerapids")
_ZEN = ("znver2", "znver3", "znver4", "znver5")
_ARM = ("cortex-a76", "neoverse-n1", "neoverse-v1", "neoverse-v2")
CPU_NAMES = ("cpu", *_X86, *_ZEN, *_ARM)
"""`cpu` is this machine's."""

_CPU, _FEATURES = "--iree-llvmcpu-target-cpu", "--iree-llvmcpu-target-cpu-features"
_DEVICE = ("--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu")


@dataclass(frozen=True)
class Vectors:
    lanes: int
    """Of 32 bits."""
    registers: int
    fused: bool
    """Has a multiply-add instruction."""


VECTORS = {
    "avx512": Vectors(16, 32, True),
    "avx2": Vectors(8, 16, True),
    "neon": Vectors(4, 32, True),
    "sse": Vectors(4, 16, False),
}


def cpu_target(arch: str, model: str, threads: int, extra: Sequence[str]) -> Target:
    asked = [f"{_CPU}={'host' if arch == 'cpu' else arch}"]
    if arch != "cpu":
        machine = "aarch64" if arch in _ARM else "x86_64"
        asked.append(f"--iree-llvmcpu-target-triple={machine}-unknown-unknown-eabi-elf")
    given = overridden([*_DEVICE, *asked], extra)
    name, listed, triple = _resolve(given)
    # A later mention overrides an earlier one. A virtual machine may lack what its model has,
    # so the features that were switched off stay in the list.
    state = {feature[1:]: feature[0] for feature in listed}
    features = [sign + f for f, sign in sorted(state.items()) if sign == "+" or f"+{f}" in listed]
    resolved = [f"{_CPU}={name}"]
    if "host" in (value_of(given, _CPU), value_of(given, _FEATURES)):
        resolved.append(f"{_FEATURES}={','.join(features)}")
    flags = overridden(given, resolved)
    isa, sizes = _isa(features, triple), caches.of_this_machine() if arch == "cpu" else ()
    return Target("cpu", name, model, compiler_version(), flags, threads, isa, sizes)


def features_of(target: Target) -> set[str]:
    """Under LLVM's names."""
    state = {feature[1:]: feature[0] for feature in _resolve(target.flags)[1]}
    return {name for name, sign in state.items() if sign == "+"}


def _isa(features: list[str], triple: str) -> str:
    if not triple.startswith("x86"):
        return "neon"
    if "+avx512f" in features:
        return "avx512"
    return "avx2" if {"+avx2", "+fma"} <= set(features) else "sse"


@cache
def _resolve(flags: tuple[str, ...]) -> tuple[str, list[str], str]:
    """From text: a target's attribute has no bindings, and the API may not load them anyway."""
    try:
        text = run_compiler([*flags, "--compile-to=preprocessing"], source="module {}")
    except CompileError as error:
        raise InputError(f"flag: the compiler refuses them: {error}") from None
    found = dict(re.findall(r'(cpu|cpu_features|target_triple) = "([^"]*)"', text))
    features = [feature for feature in found["cpu_features"].split(",") if feature]
    return found["cpu"] or "generic", features, found["target_triple"]
