"""One interface to jobs and winners: the service at TUNER_SERVER, or else the database."""

import re
from typing import TYPE_CHECKING, TypeAlias

from tuner_service.errors import InputError
from tuner_service.settings import load_settings

from .interface import follow, target_name

if TYPE_CHECKING:
    from .local import Local, LocalSite
    from .remote import Remote, RemoteSite

__all__ = ["Connection", "Site", "follow", "target_name"]

Connection: TypeAlias = "Local | Remote"
Site: TypeAlias = "LocalSite | RemoteSite"
"""Where batches run. Its `run` gives the ended batch, and whether Ctrl-C ended it."""


def connect(*, reading: bool = False) -> Connection:
    """One that is only for `reading` also works on a database that cannot be written."""
    # Each kind is slow to import.
    if load_settings().server:
        from .remote import Remote

        return Remote()
    return open_database(reading=reading)


def open_database(*, reading: bool = False) -> "Local":
    from .local import Local

    settings = load_settings()
    here = re.match(
        r"(\w+://)?(localhost|127\.0\.0\.1|\[::1\])(:|/|$)", settings.server or "localhost"
    )
    if not here and not settings.database_url:
        raise InputError(
            "this command works on the database, not through TUNER_SERVER: "
            "set TUNER_DATABASE_URL, or unset TUNER_SERVER"
        )
    return Local(settings, reading=reading)
