"""The Python client of the service. Importing it does not load IREE."""

from .client import Client

__all__ = ["Client"]
