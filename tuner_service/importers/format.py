"""What the registry knows of a format."""

from collections.abc import Callable
from dataclasses import dataclass

from .collector import Collector
from .source import Source


@dataclass(frozen=True)
class Format:
    name: str
    """As it stands in a list of what was expected."""
    recognises: Callable[[Source], object]
    """Looks at the source's head alone."""
    read: Callable[[Source, Collector], None]
    isolated: bool = False
    """A server reads it in a child process, since its library may crash or take long."""
