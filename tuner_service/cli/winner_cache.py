"""Winners for a build that must go on while the service is down."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tuner_service.backends import architectures, make_target
from tuner_service.errors import InputError
from tuner_service.files import write_atomically
from tuner_service.problem import Conv
from tuner_service.records import Target, Winner
from tuner_service.schemas.errors import NotFound, Unavailable
from tuner_service.settings import load_settings

from .connection import connect, exact_winners
from .tables import note


def named_target(name: str, flags: Sequence[str]) -> Target:
    """A stored target, or else a bare architecture."""
    try:
        target = connect().target(name).to_record()
        _save(target.to_json(), "target", name)
    except (Unavailable, NotFound) as error:
        if isinstance(error, Unavailable) and (kept := _load("target", name)):
            target = Target.from_json(kept)
        elif name in architectures():
            return make_target(name, flags=flags)
        else:
            raise
    if other := [flag for flag in flags if flag not in target.flags]:
        raise InputError(f"flag: {target.id} was not tuned with {other[0]}")
    return target


def winners_for(target: Target, convs: Sequence[Conv]) -> dict[str, Winner]:
    keys = {conv.key for conv in convs}
    try:
        found = exact_winners(connect(), target, convs)
    except Unavailable as error:
        found = {key: Winner.from_json(kept) for key in keys if (kept := _load(target.id, key))}
        fallback = f"{len(found)} winners from the last build" if found else "IREE's defaults"
        note(f"warning: {error}; using {fallback}")
        return found
    for key in keys:
        _save(found[key].to_json() if key in found else None, target.id, key)
    return found


def _path(*names: str) -> Path:
    digest = hashlib.sha256(json.dumps(names).encode()).hexdigest()[:32]
    return load_settings().data_dir / "cache" / f"{digest}.json"


def _save(value: dict[str, Any] | None, *names: str) -> None:
    try:
        if value:
            write_atomically(_path(*names), json.dumps(value).encode())
        else:
            _path(*names).unlink(missing_ok=True)
    except OSError as error:
        note(f"warning: nothing is cached for the next build: {error}")


def _load(*names: str) -> dict[str, Any] | None:
    try:
        return dict(json.loads(_path(*names).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None
