"""The winners for a build, which must go on while the service is down."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tuner_service.backends import architecture_of, backend_of, make_target
from tuner_service.connection import Connection, connect
from tuner_service.errors import InputError
from tuner_service.files import write_atomically
from tuner_service.listener import Listener
from tuner_service.problem import Conv
from tuner_service.records import Choice, Fault, Pins, Target, Winner
from tuner_service.schemas.errors import NotFound, Unavailable
from tuner_service.schemas.requests import MAX_ADAPTED, MAX_PROBLEMS, LookupRequest
from tuner_service.schemas.winners import LookupResult, WinnerView
from tuner_service.settings import load_settings


@dataclass(frozen=True)
class Stored:
    """By key."""

    winners: dict[str, Winner] = field(default_factory=dict)
    """The exact ones, with their entries."""
    faults: dict[str, Fault] = field(default_factory=dict)
    """Of problems without one: why IREE's default is known to fail."""
    choices: list[Choice] = field(default_factory=list)
    is_open: bool = True
    """Whether the store may be asked for other winners."""


def look_up(
    connection: Connection, target: Target, convs: Sequence[Conv], winograd: bool
) -> Stored:
    """Raises `Unavailable` if the service or the database is down."""
    if target.id not in {known.id for known in connection.targets()}:
        return Stored()
    found = Stored()
    for result in results_of(connection, target, convs, winograd):
        if result.match == "exact" and isinstance(result.winner, WinnerView):
            found.winners[result.key] = result.winner.to_record()
        elif result.default_fault:
            found.faults[result.key] = Fault(result.default_fault, result.failed)
    return found


def choices_of(connection: Connection, target: Target, keys: Sequence[str]) -> list[Choice]:
    """Those of another generator were raced on other code."""
    if not keys or target.id not in {known.id for known in connection.targets()}:
        return []
    asked = LookupRequest(problems=[], target=target.id, subgraphs=list(keys))
    current = backend_of(target).generator
    return [each for each in connection.lookup(asked).choices if each.generator == current]


def results_of(
    connection: Connection,
    target: Target,
    convs: Sequence[Conv],
    winograd: bool,
    nearest: bool = False,
) -> Iterator[LookupResult]:
    options = {"target": target.id, "nearest": nearest, "entries": True, "winograd": winograd}
    asked, share = LookupRequest(problems=[]), MAX_ADAPTED if nearest else MAX_PROBLEMS
    for start in range(0, len(convs), share):
        part = {"problems": list(convs[start : start + share])}
        yield from connection.lookup(asked.model_copy(update=options | part)).results


def named_target(name: str, flags: Sequence[str], listener: Listener) -> Target:
    """A stored target, or else a bare architecture."""
    try:
        with closing(connect(reading=True)) as connection:
            target = connection.target(name).to_record()
        _save(target.to_json(), listener, "target", name)
    except (Unavailable, NotFound) as error:
        if isinstance(error, Unavailable) and (kept := _load("target", name)):
            target = Target.from_json(kept)
        elif architecture_of(name):
            return make_target(name, flags=flags)
        else:
            raise
    if other := [flag for flag in flags if flag not in target.flags]:
        raise InputError(f"flag: {target.id} was not tuned with {other[0]}")
    return target


def stored_for(
    target: Target,
    convs: Sequence[Conv],
    winograd: bool,
    listener: Listener,
    subgraphs: Sequence[str] = (),
) -> Stored:
    try:
        with closing(connect(reading=True)) as connection:
            found = look_up(connection, target, convs, winograd)
            found.choices.extend(choices_of(connection, target, subgraphs))
    except Unavailable as error:
        found = _last_build(target, convs, winograd, error, listener)
        found.choices.extend(Choice(**x) for key in subgraphs if (x := _load(target.id, key)))
        return found
    raced = {each.key: asdict(each) for each in found.choices}
    for key in subgraphs:
        _save(raced.get(key), listener, target.id, key)
    for key in {conv.key for conv in convs}:
        winner, fault = found.winners.get(key), found.faults.get(key)
        kept = winner.to_json() if winner else asdict(fault) if fault else None
        _save(kept, listener, target.id, key, *["direct"] * (not winograd))
    return found


def _last_build(
    target: Target, convs: Sequence[Conv], winograd: bool, error: Unavailable, listener: Listener
) -> Stored:
    found = Stored(is_open=False)
    for key in {conv.key for conv in convs}:
        kept = (not winograd and _load(target.id, key, "direct")) or _load(target.id, key)
        if kept and "cause" in kept:
            found.faults[key] = Fault(**kept)
        elif kept and Pins(winograd=winograd).admits(kept["candidate"]["knobs"]):
            winner = Winner.from_json(kept)
            if not winner.unsafe:
                found.winners[key] = winner
    count = len(found.winners)
    using = f"{count} winners from the last build" if count else "IREE's defaults: nothing is tuned"
    listener.warn(f"{error}; using {using}")
    return found


def _path(*names: str) -> Path:
    digest = hashlib.sha256(json.dumps(names).encode()).hexdigest()[:32]
    return load_settings().data_dir / "cache" / f"{digest}.json"


def _save(value: dict[str, Any] | None, listener: Listener, *names: str) -> None:
    path = _path(*names)
    try:
        if value:
            write_atomically(path, json.dumps(value).encode())
        elif path.exists():
            path.unlink(missing_ok=True)
    except OSError as error:
        listener.warn(f"nothing is cached for the next build: {path.parent}: {error.strerror}")


def _load(*names: str) -> dict[str, Any] | None:
    try:
        return dict(json.loads(_path(*names).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None
