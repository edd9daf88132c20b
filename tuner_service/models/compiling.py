"""Compiling a model with the stored winners."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from importlib import import_module
from os import PathLike
from pathlib import Path

from tuner_service.compiler.invoke import compiler_version
from tuner_service.errors import InputError, TunerError
from tuner_service.files import check_writable, write_atomically
from tuner_service.importers.sizes import Dims
from tuner_service.listener import Listener, OnMessage
from tuner_service.records import Target

from .building import Outcome, build_model
from .loading import open_model
from .user_flags import UserFlags
from .verifying import Check, Comparison, verify_build

_DYNAMIC = "its sizes are dynamic"


@dataclass(frozen=True, repr=False)
class Compiled:
    target: Target
    module: bytes
    """What a .vmfb file holds."""
    layers: list[Outcome]
    unsupported: list[str]
    """Convolutions that can have no winner, each with the reason."""
    comparisons: list[Comparison]
    warnings: list[str]

    @property
    def without_winner(self) -> int:
        missed = (o.count for o in self.layers if o.status in ("no_winner", "did_not_match"))
        return sum(missed) + len(self.unsupported)


class Refused(TunerError):
    """`strict` or `verify` failed, so nothing was written."""

    def __init__(self, message: str, result: Compiled) -> None:
        super().__init__(message)
        self.result = result


def compile_model(
    model: str | PathLike[str],
    output: str | PathLike[str] | None = None,
    *,
    device: str | None = None,
    target: str | None = None,
    strict: bool = False,
    verify: bool = False,
    inputs: Sequence[str | PathLike[str]] = (),
    parameters: Sequence[str] = (),
    tolerance: float | None = None,
    winograd: bool = True,
    flags: Sequence[str] = (),
    dims: Dims | None = None,
    on_message: OnMessage | None = None,
) -> Compiled:
    """What `tuner compile` does. Without `output` the module is only in the result."""
    user, listener = UserFlags.parse(flags), Listener(on_message)
    if target and (device or verify):
        raise InputError("--target builds for a device elsewhere: it takes no --device or --verify")
    if not verify and (inputs or parameters or tolerance is not None):
        raise InputError("--input, --parameters and --tolerance need --verify")
    check, path = Check.of(inputs, parameters, tolerance), Path(output) if output else None
    check_writable(path)
    with ExitStack() as stack:
        # The import is a child's work, so all else gets ready meanwhile.
        opening = stack.enter_context(ThreadPoolExecutor(1)).submit(
            stack.enter_context, open_model(Path(model), dims or {}, weights=True)
        )
        try:
            from tuner_service.connection import attach, connector

            from .winners import named_target, stored_for

            attached = None if target else attach(device, user.of_target, listener)
            chosen = (
                attached.target
                if attached
                else named_target(target or "", user.of_target, listener)
            )
            import_module(f"{__package__}.layers")
            connector()
        finally:
            opened = opening.result()
        if opened.note:
            listener.note(opened.note)
        chosen = replace(chosen, compiler=compiler_version())
        survey = opened.survey([*chosen.flags, *user.beside(chosen)])
        functions = check.fitting(survey.functions)
        if survey.layers and survey.dumped == survey.layers:
            raise InputError(
                f"{model}: is a dump of dispatches: compile the model that it came from "
                "instead, which takes the dump's winners"
            )
        convs = [conv for layer in survey.layers for conv in layer.readings]
        stored = stored_for(chosen, convs, winograd, listener)
        module, layers = build_model(
            opened, survey.layers, chosen, user, stored.winners, stored.faults
        )
        comparisons = []
        if verify and attached:
            comparisons = verify_build(
                opened, module, layers, functions, attached, user, check, listener
            )
        untunable = [*survey.unsupported, *(f"{name}: {_DYNAMIC}" for name in survey.dynamic)]
        result = Compiled(
            chosen, module.read_bytes(), layers, untunable, comparisons, listener.warnings
        )
    if survey.dynamic:
        listener.warn(survey.left_dynamic)
    _warn_of_gaps(result, model, listener)
    unwritten = f"{path or 'the module'} was not written"
    if strict and result.without_winner:
        raise Refused(f"--strict: {unwritten}", result)
    if any(each.difference > each.tolerance for each in comparisons):
        raise Refused(f"--verify: the outputs differ, so {unwritten}", result)
    if path:
        write_atomically(path, result.module)
    return result


def _warn_of_gaps(result: Compiled, model: str | PathLike[str], listener: Listener) -> None:
    if not result.layers and not result.unsupported:
        listener.warn(f"{model}: the model has no convolutions")
    for reason in (each for each in result.unsupported if not each.endswith(_DYNAMIC)):
        listener.warn(f"no winner is possible for {reason}")
    for layer in result.layers:
        if layer.stand_in:
            listener.warn(layer.stand_in.warning)
    if count := result.without_winner:
        listener.warn(f"{count} convolutions run without a winner for {result.target.id}")
