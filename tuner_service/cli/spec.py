"""`tuner spec`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from tuner_service.backends import make_spec
from tuner_service.client import Client
from tuner_service.compiler.spec import FILES
from tuner_service.errors import InputError
from tuner_service.files import check_writable
from tuner_service.schemas.requests import SpecRequest, validated
from tuner_service.schemas.winners import Accept
from tuner_service.text import decode

from . import connection as remote
from .outputs import SpecPath, write_spec
from .sources import AsJson, Dims, SkipInvalid, read_sources
from .tables import counted, note, print_json
from .target_options import DeviceUri, Flags, TargetName


def command(
    sources: Annotated[
        list[str] | None,
        typer.Argument(metavar="[SOURCE]...", help="Only these problems. By default all."),
    ] = None,
    output: SpecPath = None,
    target: TargetName = None,
    device: DeviceUri = None,
    flags: Flags = None,
    batch: Annotated[str | None, typer.Option(metavar="ID", help="Only its problems.")] = None,
    accept: Annotated[Accept, typer.Option(help="The loosest match that may go in.")] = "exact",
    merge: Annotated[
        Path | None, typer.Option(metavar="SPEC", help="A tuning spec of yours to include.")
    ] = None,
    as_json: AsJson = False,
    dims: Dims = None,
    skip_invalid: SkipInvalid = False,
) -> None:
    """One spec of stored winners. With -o it prints the flags that use it, else the spec."""
    items = read_sources(sources, dims, skip_invalid) if sources else None
    theirs = _text(merge) if merge else None
    check_writable(output)
    connection = remote.connect()
    request = validated(
        SpecRequest,
        problems=items and [item.conv for item in items],
        target=remote.target_name(target, device, flags),
        batch=batch,
        accept=accept,
        entries=True,
    )
    if not isinstance(connection, Client) and not connection.targets():
        raise InputError("nothing has been tuned yet: run `tuner tune` first")
    view = remote.spec(connection, request)
    spec = make_spec(connection.target(view.target).to_record(), view.entries or [])
    spec = spec if theirs is None else spec.merged_with(theirs)
    compile_flags = write_spec(spec, output)
    if items and view.winners < len(items):
        note(f"warning: {len(items) - view.winners} of {len(items)} problems have no winner")
    holding = f"{counted(view.winners, 'winner')} of {view.target}"
    if as_json:
        facts = {"target": view.target, "winners": view.winners, "digest": spec.digest}
        print_json(facts | {"files": spec.files, "compile_flags": compile_flags})
    elif output:
        note(f"Wrote {holding}. Compile with:")
        print(shlex.join(compile_flags))
    else:
        print(spec.files[FILES["codegen"]], end="")
        if len(spec.files) > 1:
            note("warning: these winners also need a preprocessing spec; -o writes both")
        note(f"{holding}. Compile with: {shlex.join(compile_flags)}")


def _text(path: Path) -> str:
    try:
        return decode(path.read_bytes())
    except OSError as error:
        raise InputError(f"--merge {path}: {error.strerror}") from None
