"""A convolution that is known to be possible, with its key."""

from dataclasses import dataclass
from functools import cached_property

from . import checks, keys
from .description import Description


@dataclass(frozen=True, kw_only=True)
class Conv(Description):
    """Checked when built. `parse.parse_problem` builds one from what users write."""

    def __post_init__(self) -> None:
        checks.check(self)

    @cached_property
    def key(self) -> str:
        return keys.key(self)
