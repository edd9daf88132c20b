"""One spec of stored winners, for a build of the user's own."""

import os
import shlex
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from tuner_service.backends import make_spec
from tuner_service.backends.devices import attach
from tuner_service.backends.stand_ins import faults_of
from tuner_service.compiler.spec import Spec
from tuner_service.connection import connect
from tuner_service.errors import InputError
from tuner_service.importers import Item
from tuner_service.importers.sizes import Dims
from tuner_service.listener import Listener
from tuner_service.problem import Conv
from tuner_service.records import Entry, Pins, Target
from tuner_service.schemas.requests import SpecRequest, validated
from tuner_service.schemas.winners import Accept

from .applying import chosen_entries
from .guesses import guesses_for
from .layers import Source, flags_for, imported_layers
from .outputs import check_spec_output
from .spec_files import write_spec
from .winners import named_target, stored_for

_MANY_WINNERS = 100
"""From here on, matching them is a good part of a small model's compile."""


@dataclass(frozen=True)
class WrittenSpec:
    spec: Spec
    winners: int
    compile_flags: list[str]


def stored_spec(
    sources: Sequence[Source],
    output: Path | None,
    *,
    target: str | None,
    device: str | None,
    flags: Sequence[str],
    batch: str | None,
    winner: str | None,
    accept: Accept | None,
    merge: str | None,
    winograd: bool,
    dims: Dims,
    skip_invalid: bool,
    listener: Listener,
) -> WrittenSpec:
    """Without sources or a batch, of all the target's winners."""
    user = flags_for(sources, flags)
    if merge is not None and user.spec:
        raise InputError("give your own spec once: with --merge, or as a flag")
    check_spec_output(output, sources, flags)
    chosen = _target(target, device, user.of_target, batch, winner, listener)
    items = imported_layers(sources, lambda: chosen, user, dims, skip_invalid, listener).items
    convs = [item.conv for item in items]
    models = [os.fspath(each) for each in sources if not isinstance(each, Item)]
    accept = accept or ("predicted" if models and not (batch or winner) else "exact")
    if convs and not (batch or winner):
        entries, count, unmeasured = _of_problems(chosen, convs, accept, winograd, listener)
    else:
        asked = {"batch": batch, "accept": accept, "winograd": winograd, "winner": winner}
        request = validated(SpecRequest, problems=convs or None, target=chosen.id, **asked)
        entries, count, unmeasured = _of_store(request, listener)
    if entries:
        entries += [adapter for item in items for adapter in item.adapters]
    if unmeasured:
        advice = f"; `tuner tune {shlex.join(models)} -o SPEC` tunes them" * bool(models)
        listener.warn(f"{unmeasured} of this spec's kernels are unmeasured on its target{advice}")
    if not count:
        listener.warn(f"nothing in this spec is tuned for {chosen.id}: run `tuner tune` first")
    if count < len(convs):
        listener.warn(f"{len(convs) - count} of {len(convs)} problems have no winner")
    if count > _MANY_WINNERS and not (sources or batch):
        listener.warn(
            f"each of these {count} winners slows every compile, used or not; "
            "name the model for a spec of its own: tuner spec MODEL"
        )
    spec, theirs = make_spec(chosen, entries), user.spec or merge
    spec = spec if theirs is None else spec.merged_with(theirs)
    written = write_spec(spec, output)
    return WrittenSpec(spec, count, written if count or entries or theirs else list(chosen.flags))


def _target(
    name: str | None,
    uri: str | None,
    flags: list[str],
    batch: str | None,
    winner: str | None,
    listener: Listener,
) -> Target:
    if name and uri:
        raise InputError("give either --target, or --device and --flag")
    if name:
        return named_target(name, flags, listener)
    if uri or flags:
        return attach(uri, flags, listener.warn).target
    with closing(connect(reading=True)) as connection:
        if winner:
            return connection.target(connection.winner(winner).target).to_record()
        if batch:
            return connection.target(connection.batch(batch, only="running").target).to_record()
        if not connection.targets():
            raise InputError("nothing has been tuned yet: run `tuner tune` first, or give --device")
        return connection.target().to_record()


def _of_store(request: SpecRequest, listener: Listener) -> tuple[list[Entry], int, int]:
    """And how many winners they are of, and how many of those are unmeasured."""
    with closing(connect(reading=True)) as connection:
        if not (
            request.batch
            or request.winner
            or request.target in {t.id for t in connection.targets()}
        ):
            return [], 0, 0
        view = connection.spec(request.model_copy(update={"entries": True}))
    for warning in view.warnings:
        listener.warn(warning)
    return view.entries or [], view.winners, len(view.unmeasured)


def _of_problems(
    target: Target, convs: list[Conv], accept: Accept, winograd: bool, listener: Listener
) -> tuple[list[Entry], int, int]:
    """As `tuner compile` chooses them."""
    stored = stored_for(target, convs, winograd, listener)
    guesses = guesses_for(target, convs, stored, accept, Pins(winograd=winograd), listener)
    guessed = {key: each.candidate.entries for key, each in guesses.items()}
    entries, others = chosen_entries(
        target, stored.winners, guessed, faults_of(target, convs, stored.faults)
    )
    for each in others.values():
        listener.warn(each.warning)
    return list(entries.values()), len(stored.winners) + len(guesses), len(guesses)
