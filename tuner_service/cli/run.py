"""`tuner run`."""

import math
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from tuner_service.build.options import named_file
from tuner_service.errors import TunerError
from tuner_service.files import check_not_among, check_writable, replacing
from tuner_service.importers.reading import printable
from tuner_service.runtime.loading import load
from tuner_service.runtime.signature import type_text
from tuner_service.runtime.timing import time_calls

from .inputs import model_inputs
from .options import AsJson, beside
from .tables import counted, duration, note, print_json, print_table


def command(
    path: Annotated[Path, typer.Argument(metavar="MODULE", help="What `tuner compile` wrote.")],
    given: Annotated[
        list[str] | None,
        typer.Option("--input", metavar="[NAME=]FILE.npy", help="The others get random values."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="OUT.npz", help="Keep the results.")
    ] = None,
    against: Annotated[
        Path | None,
        typer.Option(metavar="MODEL.onnx", help="Compare results and speed with ONNX Runtime."),
    ] = None,
    device: Annotated[
        str | None, typer.Option(metavar="URI", help="By default the one it was built for.")
    ] = None,
    function: Annotated[
        str | None, typer.Option(metavar="NAME", help="Of a module that has several.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Run a compiled model, and time it."""
    files = list(map(named_file, given or ()))
    if output:
        check_writable(output)
        check_not_among([output], [path, against or path, *(file for _, file in files)])
    model = load(path, device, function=function)
    inputs, made_up = model_inputs(model.inputs, files)
    if made_up:
        note(f"Random values for {', '.join(made_up)}; --input gives your own")
    results = model.run(inputs)
    calls: list[Callable[[], object]] = [lambda: model.run(inputs)]
    if against:
        from tuner_service.build.verifying.peer import Peer

        peer = Peer(against, model.threads, inputs)
        agreement = peer.agreement(results)
        calls.append(peer.run)
    ours, *theirs = time_calls(calls, one_thread=model.threads == 1)
    facts = {"device": model.device, "threads": model.threads, "median_us": ours.median_us}
    threads = f", {counted(model.threads, 'thread')}" if model.threads else ""
    lines = [f"A call takes {duration(ours.median_us)} on {model.device}{threads}."]
    if against:
        peer_us, error = theirs[0].median_us, agreement.error
        facts |= {"peer_us": peer_us, "error": error if math.isfinite(error) else None}
        speed = f"this runs at {peer_us / ours.median_us:.2f}x its speed"
        lines += [f"ONNX Runtime takes {duration(peer_us)} on the CPU: {speed}.", str(agreement)]
    if output:
        _save(output, results)
    with beside(output):
        _report({"inputs": inputs, "outputs": results}, facts, lines, as_json)
    if against and agreement.failed:
        raise TunerError(
            f"the results are not ONNX Runtime's; if {path} was built from {against}, "
            "`tuner compile --verify` finds the node that departs"
        )


def _report(
    arrays: dict[str, dict[str, Any]], facts: dict[str, Any], lines: list[str], as_json: bool
) -> None:
    if as_json:
        listed = {
            side: [{"name": k, "shape": x.shape, "dtype": x.dtype.name} for k, x in named.items()]
            for side, named in arrays.items()
        }
        print_json(facts | listed)
        return
    rows = (
        [side.removesuffix("s"), name, type_text(array.shape, array.dtype)]
        for side, named in arrays.items()
        for name, array in named.items()
    )
    print_table(["", "name", "type"], rows)
    for line in lines:
        print(printable(line))


def _save(path: Path, results: dict[str, Any]) -> None:
    """`np.savez` would take a result called `file` for its own argument. No .npy holds bf16."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in results.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(entry, array.astype(np.float32) if array.dtype == "bfloat16" else array)
