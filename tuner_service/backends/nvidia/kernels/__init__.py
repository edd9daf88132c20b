"""Generated kernels for sm_80 and later, written as PTX. See docs/nvidia.md."""

from tuner_service.records import Knobs, Target


def has_kernels(target: Target) -> bool:
    return int(target.arch.removeprefix("sm_")) >= 80


def is_unconfirmed(knobs: Knobs) -> bool:
    """The halo follows the PTX manual, but no kernel that is known to be right works that way."""
    return bool(knobs.get("halo"))
