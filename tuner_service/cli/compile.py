"""`tuner compile`."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tuner_service.compiler.invoke import compiler_version
from tuner_service.errors import InputError, TunerError
from tuner_service.files import check_writable, write_atomically
from tuner_service.models.building import Outcome, build_model, build_untuned
from tuner_service.models.loading import open_model
from tuner_service.models.user_flags import UserFlags
from tuner_service.process import isolation
from tuner_service.records import Comparison
from tuner_service.runner.lock import claim

from .sources import AsJson, Dims, parse_dims
from .tables import duration, note, print_json, print_table
from .target_options import DeviceUri, Flags, TargetName

if TYPE_CHECKING:
    from tuner_service.backends.devices import Device

_WORDS = {
    "applied": "applied",
    "default_wins": "default wins",
    "no_winner": "no winner",
    "did_not_match": "winner did not match",
}


def command(
    path: Annotated[Path, typer.Argument(metavar="MODEL", help="ONNX, or MLIR.")],
    output: Annotated[Path, typer.Option("-o", "--output", metavar="OUT.vmfb")],
    passed: Annotated[list[str] | None, typer.Argument(metavar="[-- IREE_FLAG...]")] = None,
    device: DeviceUri = None,
    target: TargetName = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Fail unless every convolution has its winner.")
    ] = False,
    verify: Annotated[
        bool, typer.Option("--verify", help="Compare outputs and time with the untuned build.")
    ] = False,
    flags: Flags = None,
    dims: Dims = None,
    as_json: AsJson = False,
) -> None:
    """Compile a model with the stored winners, and report on each convolution."""
    user = UserFlags.parse([*(flags or ()), *(passed or ())])
    if target and (device or verify):
        raise InputError("--target builds for a device elsewhere: it takes no --device or --verify")
    if output.is_dir():
        raise InputError(f"-o: {output} is a folder")
    check_writable(output)
    with ExitStack() as stack:
        # The import is a child's work, so all else gets ready meanwhile.
        opening = stack.enter_context(ThreadPoolExecutor(1)).submit(
            stack.enter_context, open_model(path, parse_dims(dims), weights=True)
        )
        try:
            from tuner_service.settings import load_settings

            from .connection import attach
            from .winner_cache import named_target, winners_for

            attached = None if target else attach(device, user.of_target)
            chosen = attached.target if attached else named_target(target or "", user.of_target)
            import_module("tuner_service.compiler.layers")
            if not load_settings().server:
                import_module("tuner_service.jobs.service")
        finally:
            model = opening.result()
        chosen = replace(chosen, compiler=compiler_version())
        survey = model.survey([*chosen.flags, *user.beside(chosen)])
        winners = winners_for(chosen, [layer.conv for layer in survey.layers])
        module, outcomes = build_model(model, survey.layers, chosen, user, winners)
        comparisons = []
        if verify and attached:
            modules = build_untuned(model, chosen, user), module
            comparisons = _compare(attached, modules, survey.functions)
        if not outcomes and not survey.unsupported:
            note(f"{path}: the model has no convolutions")
        for reason in survey.unsupported:
            note(f"no winner is possible for {reason}")
        (_print_json if as_json else _print_text)(outcomes, comparisons)
        without = sum(o.count for o in outcomes if o.status in ("no_winner", "did_not_match"))
        if without := without + len(survey.unsupported):
            note(f"{without} convolutions run without a winner for {chosen.id}")
            if strict:
                raise TunerError(f"--strict: {output} was not written")
        if any(each.difference > each.tolerance for each in comparisons):
            raise TunerError(f"--verify: the outputs differ, so {output} was not written")
        write_atomically(output, module.read_bytes())


def _compare(device: "Device", modules: tuple[Path, Path], functions: object) -> list[Comparison]:
    with claim([device.found], lambda: None):
        arguments = device.uri, device.target.threads, modules, functions
        function = "tuner_service.runner.comparison:compare"
        return list(isolation.call(function, *arguments, doing="running the model"))


def _print_text(outcomes: list[Outcome], comparisons: list[Comparison]) -> None:
    if outcomes:
        rows = [
            (o.conv.notation, o.count, f"{o.speedup:.2f}x" if o.speedup else "-", _WORDS[o.status])
            for o in outcomes
        ]
        print_table(["convolution", "count>", "speedup>", "result"], rows)
    for each in comparisons:
        print(_verdict(each))


def _print_json(outcomes: list[Outcome], comparisons: list[Comparison]) -> None:
    def entry(outcome: Outcome) -> dict[str, Any]:
        figures = {name: getattr(outcome, name) for name in ("count", "status", "speedup")}
        return {"key": outcome.conv.key, "problem": outcome.conv.to_json(), **figures}

    print_json(list(map(entry, outcomes)))
    for each in comparisons:
        note(_verdict(each))


def _verdict(each: Comparison) -> str:
    before, after = each.untuned.median_us, each.tuned.median_us
    return (
        f"{each.function}: {duration(before)} untuned, {duration(after)} tuned "
        f"({before / after:.2f}x); outputs differ by {each.difference:.1e} of their scale "
        f"(limit {each.tolerance:.0e})"
    )
