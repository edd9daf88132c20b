"""`tuner bundle` and `selfcheck`."""

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from tuner_service.backends import architecture_of, architectures, make_target, warn_of_missing
from tuner_service.backends.devices import attach
from tuner_service.build.layers import flags_for, layers_to_tune
from tuner_service.build.outputs import check_output
from tuner_service.build.winners import named_target
from tuner_service.errors import InputError
from tuner_service.files import write_atomically
from tuner_service.importers import Item
from tuner_service.listener import Listener
from tuner_service.problem.parse import parse_problem
from tuner_service.records import Pins, Target
from tuner_service.schemas.errors import NotFound
from tuner_service.tuning.bundle import compile_ahead, pack
from tuner_service.tuning.standalone import run_bundle

from .options import DeviceUri, Flags, beside
from .sources import Dims, SkipInvalid, Sources, models_and_problems, parse_dims
from .tables import note

Limit = Annotated[
    int, typer.Option(min=1, max=10_000, metavar="N", help="Candidates for each problem.")
]


def bundle(
    sources: Sources,
    target: Annotated[
        str, typer.Option("--target", metavar="TARGET", help="An architecture, or a target's id.")
    ],
    output: Annotated[Path, typer.Option("-o", "--output", metavar="FILE")] = Path("bundle.pyz"),
    limit: Limit = 32,
    flags: Flags = None,
    dims: Dims = None,
    skip_invalid: SkipInvalid = False,
) -> None:
    """Compile candidates into one archive, to be raced on a host without the compiler."""
    read, passed, _ = models_and_problems(sources, dims, skip_invalid)
    check_output(output, sources, passed)
    user = flags_for(read, [*(flags or ()), *passed])
    chosen = bundle_target(target, user.of_target)
    wanted = layers_to_tune(
        read, lambda: chosen, user, parse_dims(dims), skip_invalid, Listener(note)
    )
    write_bundle(wanted.items, chosen, limit, output)
    with beside(output):
        print(f"On the device's host, with numpy and iree-base-runtime: python {output.name}")


def bundle_target(name: str, flags: Sequence[str]) -> Target:
    if name == "vulkan" and not flags:
        # Like `cpu`, it means this machine's: a profile is needed, and the name gives none.
        with suppress(InputError):
            return attach(name, warn=Listener(note).warn).target
    if architecture_of(name):
        return make_target(name, flags=flags)
    try:
        return named_target(name, flags, Listener(note))
    except NotFound:
        known = ", ".join(architectures())
        raise InputError(f"target: {name[:80]!r} is no stored id, and none of {known}") from None


def write_bundle(items: Sequence[Item], target: Target, limit: int, output: Path) -> None:
    problems = []
    warn_of_missing(target, Listener(note).warn)
    for item in items:
        problems.append(packed := compile_ahead(item.conv, target, limit, Pins(item.split_k)))
        note(f"{item.conv.notation}: {len(packed.modules)} candidates and the default")
    write_atomically(output, data := pack(target, problems))
    note(f"Wrote {output} ({len(data) / 1e6:.1f} MB)")


_LAYER = {"batch": 2, "input_size": 28, "kernel_size": 3, "padding": 1}
_LAST = {"input_layout": "NHWC", "filter_layout": "OHWI", "output_layout": "NHWC", "dtype": "f16"}
_VARIANTS: list[dict[str, Any]] = [
    _LAST,
    {},
    _LAST | {"kernel_size": 1, "padding": 0, "epilogue": ["bias", "relu"]},
    _LAST | {"direction": "dgrad", "stride": 2},
    _LAST | {"direction": "wgrad"},
    _LAST | {"groups": 64},
]
_TIME_LIMIT_S = 180


def selfcheck(
    device: DeviceUri = None,
    target: Annotated[
        str | None,
        typer.Option("--target", metavar="ARCH", help="Only write the check, as a bundle."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="FILE", help="The bundle, or else the results."),
    ] = None,
    limit: Limit = 6,
) -> None:
    """Check a device end to end: compile, apply, compare and race six kinds of convolution."""
    channels = {"in_channels": 64, "out_channels": 64}
    items = [Item(parse_problem(_LAYER | channels | variant)) for variant in _VARIANTS]
    if target and device:
        raise InputError("give either --target or --device")
    if target:
        check_output(path := output or Path("selfcheck.pyz"))
        write_bundle(items, bundle_target(target, ()), limit, path)
        return
    check_output(output)
    attached = attach(device, warn=Listener(note).warn)
    with tempfile.TemporaryDirectory(prefix="tuner-selfcheck-") as folder, beside(output):
        path = Path(folder) / "selfcheck.pyz"
        write_bundle(items, attached.target, limit, path)
        results = output or Path(folder) / "results.json"
        passed = run_bundle(path, attached.uri, _TIME_LIMIT_S, results)
        print("Passed." if passed else "FAILED.")
    raise typer.Exit(0 if passed else 1)
