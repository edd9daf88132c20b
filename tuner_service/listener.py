"""How the library, which never prints, tells its caller what happens."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from tuner_service.schemas.jobs import BatchView

OnMessage: TypeAlias = Callable[[str], object]
OnProgress: TypeAlias = "Callable[[BatchView], object]"


@dataclass(frozen=True)
class Listener:
    on_message: OnMessage | None = None
    on_progress: "OnProgress | None" = None
    warnings: list[str] = field(default_factory=list)
    """Kept for the result, so that a caller without a callback loses none."""

    def note(self, text: str) -> None:
        if self.on_message:
            self.on_message(text)

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)
            self.note(f"warning: {text}")

    def show(self, batch: "BatchView") -> None:
        if self.on_progress:
            self.on_progress(batch)
