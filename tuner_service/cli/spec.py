"""`tuner spec`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from tuner_service.build.outputs import check_spec_output
from tuner_service.build.spec_files import shell_words
from tuner_service.build.specs import WrittenSpec, stored_spec
from tuner_service.compiler.flags import check_flags
from tuner_service.compiler.spec import FILES
from tuner_service.errors import InputError
from tuner_service.listener import Listener
from tuner_service.schemas.winners import Accept
from tuner_service.text import decode

from .options import AsJson, DeviceUri, Flags, NoWinograd, SpecPath, TargetName, beside
from .sources import Dims, SkipInvalid, models_and_problems, parse_dims
from .tables import counted, note, print_json


def command(
    sources: Annotated[
        list[str] | None,
        typer.Argument(metavar="[SOURCE]...", help="A model, or problems. By default all winners."),
    ] = None,
    output: SpecPath = None,
    target: TargetName = None,
    device: DeviceUri = None,
    flags: Flags = None,
    batch: Annotated[str | None, typer.Option(metavar="ID", help="Only its problems.")] = None,
    winner: Annotated[
        str | None, typer.Option(metavar="ID", help="Only this one, even if it was replaced.")
    ] = None,
    accept: Annotated[
        Accept | None, typer.Option(help="The loosest match: exact, or for a model predicted.")
    ] = None,
    merge: Annotated[
        Path | None, typer.Option(metavar="SPEC", help="A tuning spec of yours to include.")
    ] = None,
    no_winograd: NoWinograd = False,
    as_json: AsJson = False,
    dims: Dims = None,
    skip_invalid: SkipInvalid = False,
) -> None:
    """One spec of stored winners. With -o it prints the flags that use it, else the spec."""
    check_flags(flags or ())
    check_spec_output(output, [*(sources or ()), merge])
    read, passed, _ = models_and_problems(sources or [], dims, skip_invalid)
    written = stored_spec(
        read,
        output,
        target=target,
        device=device,
        flags=[*(flags or ()), *passed],
        batch=batch,
        winner=winner,
        accept=accept,
        merge=_text(merge) if merge else None,
        winograd=not no_winograd,
        dims=parse_dims(dims),
        skip_invalid=skip_invalid,
        listener=Listener(note),
    )
    with beside(output):
        _report(written, output, as_json)


def _report(written: WrittenSpec, output: Path | None, as_json: bool) -> None:
    spec, flags = written.spec, written.compile_flags
    holding = f"{counted(written.winners, 'winner')} of {spec.target.id}"
    if as_json:
        facts = {"target": spec.target.id, "winners": written.winners, "digest": spec.digest}
        print_json(facts | {"files": spec.files, "compile_flags": flags})
    elif output:
        note(f"Wrote {holding}. Compile with:")
        print(shell_words(flags))
    else:
        print(spec.files[FILES["codegen"]], end="")
        if len(spec.files) > 1:
            note("warning: these winners also need a preprocessing spec; -o writes both")
        note(f"{holding}. Compile with: {shlex.join(flags)}")


def _text(path: Path) -> str:
    try:
        return decode(path.read_bytes())
    except OSError as error:
        raise InputError(f"--merge {path}: {error.strerror}") from None
