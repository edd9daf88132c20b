"""An autotuner for convolutions under the IREE compiler."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tuner_service.client import Client

__all__ = ["Client"]


def __getattr__(name: str) -> object:
    # On demand, so that the command and the runner start without httpx and pydantic.
    if name == "Client":
        from tuner_service.client import Client

        return Client
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
