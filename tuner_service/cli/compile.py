"""`tuner compile`."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from rich.filesize import decimal

from tuner_service.build.compiling import compile_model
from tuner_service.build.report import (
    Comparison,
    Compiled,
    Outcome,
    Part,
    Profile,
    Refused,
    RegionReport,
)
from tuner_service.importers.reading import printable

from .options import AsJson, DeviceUri, Flags, NoWinograd, Precision, TargetName, beside
from .sources import Dims, parse_dims
from .tables import duration, note, print_json, print_table
from .verdicts import footnotes, remarks, tagged, trust

_MOST_CAUSES = 8
_WORDS = {
    "applied": "applied",
    "default_wins": "default wins",
    "unmeasured": "unmeasured",
    "no_winner": "no winner",
    "did_not_match": "winner did not match",
}


def command(
    path: Annotated[Path, typer.Argument(metavar="MODEL", help="ONNX, or MLIR.")],
    output: Annotated[
        Path,
        typer.Option(
            "-o", "--output", metavar="OUT", help="A module, NAME.vmfb, or a package, NAME.tuner."
        ),
    ],
    passed: Annotated[list[str] | None, typer.Argument(metavar="[-- IREE_FLAG...]")] = None,
    device: DeviceUri = None,
    target: TargetName = None,
    threads: Annotated[
        int | None, typer.Option(metavar="N", help="With --target: that CPU's cores.")
    ] = None,
    accept: Annotated[
        Literal["exact", "stale", "nearest", "predicted"],
        typer.Option(help="The loosest match that a layer without a winner may take."),
    ] = "exact",
    strict: Annotated[
        bool, typer.Option("--strict", help="Fail unless every convolution has its winner.")
    ] = False,
    verify: Annotated[
        bool, typer.Option("--verify", help="Check the outputs, and race the untuned build.")
    ] = False,
    profile: Annotated[
        bool, typer.Option("--profile", help="Run the build, and list its layers by their time.")
    ] = False,
    inputs: Annotated[
        list[Path] | None,
        typer.Option("--input", metavar="FILE.npy", help="To run it on: one for each argument."),
    ] = None,
    parameters: Annotated[
        list[str] | None,
        typer.Option(metavar="[SCOPE=]FILE", help="To run it with: external parameters."),
    ] = None,
    tolerance: Annotated[
        float | None, typer.Option(metavar="X", help="For --verify: how far an output may be off.")
    ] = None,
    no_winograd: NoWinograd = False,
    flags: Flags = None,
    dims: Dims = None,
    precision: Precision = None,
    as_json: AsJson = False,
) -> None:
    """Compile a model with the stored winners, and report on each convolution."""
    with beside(output):
        try:
            compiled = compile_model(
                path,
                output,
                device=device,
                target=target,
                threads=threads,
                accept=accept,
                strict=strict,
                verify=verify,
                profile=profile,
                inputs=inputs or (),
                parameters=parameters or (),
                tolerance=tolerance,
                winograd=not no_winograd,
                flags=[*(flags or ()), *(passed or ())],
                dims=parse_dims(dims),
                precision=precision,
                on_message=note,
            )
        except Refused as refused:
            _report(refused.result, as_json)
            raise
        _report(compiled, as_json)
        size = decimal(len(compiled.module))
        (note if as_json else print)(printable(f"Wrote {output}, {size}, for {compiled.target.id}"))


def _report(compiled: Compiled, as_json: bool) -> None:
    said = {id(layer): remarks(layer.winner) for layer in compiled.layers}

    def row(layer: Outcome) -> list[object]:
        speedup = f"{layer.speedup:.2f}x" if layer.speedup else "-"
        result = _WORDS[layer.status] + ", stand-in" * bool(layer.stand_in)
        result += f" ({layer.match})" * (layer.status == "unmeasured")
        return [layer.conv.notation, layer.count, speedup, tagged(result, said[id(layer)])]

    if as_json:
        print_json(list(map(_entry, compiled.layers)))
    elif compiled.layers:
        print_table(["convolution", "count>", "speedup>", "result"], map(row, compiled.layers))
    notes = footnotes(remark for each in said.values() for remark in each)
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        for line in notes:
            print(printable(line))
        if compiled.regions:
            _print_regions(compiled.regions)
        for each in compiled.profiles:
            _print_profile(each)
        for line in map(_verdict, compiled.comparisons):
            print(printable(line))
    if compiled.coverage.total:
        (note if as_json else print)(str(compiled.coverage))


def _print_regions(regions: Sequence[RegionReport]) -> None:
    total = sum(region.time_us or 0 for region in regions)

    def row(region: RegionReport) -> list[object]:
        engine = "our kernels" if region.ours else "ONNX Runtime"
        share = f"{region.time_us / total:.1%}" if region.time_us else "-"
        ends = " to ".join(dict.fromkeys(region.nodes[:1] + region.nodes[-1:]))
        return [region.name, engine, len(region.nodes), duration(region.time_us), share, ends]

    print()
    print_table(["region", "runs on", "nodes>", "time>", "share>", "from, to"], map(row, regions))
    for region in regions:
        alike = defaultdict(list)
        for obstacle in region.obstacles:
            alike[obstacle.op].append(obstacle)
        for first, *others in list(alike.values())[:_MOST_CAUSES]:
            print(f"{region.name}: {first}" + f" (and {len(others)} more)" * bool(others))


def _print_profile(profile: Profile) -> None:
    def row(part: Part) -> list[object]:
        share = f"{part.time_us / (profile.time_us or 1):.1%}"
        return [part.name or "-", duration(part.time_us), share, ", ".join(part.kernels)]

    print(f"\n{printable(profile.function)}: its parts add up to {duration(profile.time_us)}")
    print_table(["layer", "time>", "share>", "kernels"], map(row, profile.parts))


def _entry(layer: Outcome) -> dict[str, Any]:
    names = "count", "status", "speedup", "default_fault", "match", "product"
    figures = {name: getattr(layer, name) for name in names} | trust(layer.winner)
    return {"key": layer.conv.key, "problem": layer.conv.to_json(), **figures}


def _verdict(each: Comparison) -> str:
    times = ""
    if each.untuned and each.tuned:
        before, after = each.untuned.median_us, each.tuned.median_us
        gain = f"{before / after:.2f}x{', unsettled' * (not each.settled)}"
        times = f"{duration(before)} untuned, {duration(after)} tuned ({gain}); "
    if each.predicted and each.tuned:
        times += f"{each.predicted.median_us / each.tuned.median_us:.2f}x the predicted build; "
    cost = ""
    if each.precision_error is not None:
        cost = f"; --precision moves them by {each.precision_error:.1e} of their largest value"
    what = f"compared in {each.layers} steps, the layers' outputs" if each.layers else "outputs"
    return (
        f"{each.function}: {times}{what} differ by {each.difference:.1e} of their scale "
        f"(limit {each.tolerance:.2g}), against {each.reference}{cost}"
    )
