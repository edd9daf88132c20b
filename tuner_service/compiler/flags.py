"""The compiler flags that a user may add to a target.

Some of IREE's flags name programs to run or files to write, so only listed ones are accepted.
"""

import re
from collections.abc import Iterable

from tuner_service.errors import InputError

FUSE_PADDING = "--iree-dispatch-creation-enable-fuse-padding-into-linalg-consumer-ops"
_SWITCH = "(=(true|false|0|1))?"
ALLOWED = {
    "--iree-opt-level": "=O[0-3]",
    "--iree-global-optimization-opt-level": "=O[0-3]",
    "--iree-dispatch-creation-opt-level": "=O[0-3]",
    "--iree-opt-aggressively-propagate-transposes": _SWITCH,
    "--iree-opt-const-eval": _SWITCH,
    "--iree-opt-const-expr-hoisting": _SWITCH,
    "--iree-opt-data-tiling": _SWITCH,
    "--iree-opt-generalize-matmul": _SWITCH,
    "--iree-opt-outer-dim-concat": _SWITCH,
    "--iree-opt-strip-assertions": _SWITCH,
    "--iree-dispatch-creation-data-tiling": _SWITCH,
    "--iree-dispatch-creation-enable-aggressive-fusion": _SWITCH,
    FUSE_PADDING: _SWITCH,
    "--iree-dispatch-creation-enable-split-reduction": _SWITCH,
    "--iree-llvmcpu-enable-ukernels": r"=[a-z0-9_,]{1,100}",
    "--iree-llvmcpu-stack-allocation-limit": r"=\d{1,9}",
    "--iree-llvmcpu-target-cpu": r"=[a-z0-9][a-z0-9_.-]{0,40}",
    "--iree-llvmcpu-target-cpu-features": r"=host|=[+-][a-z0-9_.,+-]{1,4000}",
    "--iree-rocm-waves-per-eu": r"=\d{1,2}",
    "--iree-stream-partitioning-favor": "=(debug|min-peak-memory|max-concurrency)",
    "--iree-vulkan-target": r"=[a-z][a-z0-9_-]{0,40}",
}


def check_flags(flags: Iterable[str]) -> None:
    for flag in flags:
        name = flag.partition("=")[0]
        if name not in ALLOWED:
            raise InputError(f"flag: {name[:80]!r} is not accepted; use {', '.join(ALLOWED)}")
        if not re.fullmatch(ALLOWED[name], flag.removeprefix(name), re.ASCII):
            raise InputError(f"flag: {flag[:120]!r} has a missing or unusable value")


def value_of(flags: Iterable[str], name: str) -> str | None:
    """The last one counts."""
    values = [flag.partition("=")[2] for flag in flags if flag.partition("=")[0] == name]
    return values[-1] if values else None


def overridden(flags: Iterable[str], extra: Iterable[str]) -> tuple[str, ...]:
    """Each flag once, in an order that does not depend on how the user listed them."""
    return tuple(sorted({flag.partition("=")[0]: flag for flag in (*flags, *extra)}.values()))
