"""Entries as the files and flags that stock `iree-compile` takes. Text only: no IREE is loaded."""

import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from textwrap import indent
from typing import Self

from tuner_service.errors import InputError
from tuner_service.files import write_atomically
from tuner_service.records import Entry, Stage, Target, Winner

MARKER = "$marker"
"""In an entry's text, stands for its marker."""
FILES: dict[Stage, str] = {"codegen": "spec.mlir", "preprocessing": "spec.preprocessing.mlir"}
OP = "!transform.any_op"

_ENTRY_POINT = "@__kernel_config"
TUNING_SPEC_FLAG = "--iree-codegen-tuning-spec-path={}"
LIBRARY_FLAG = f"--iree-codegen-transform-dialect-library={{}}{_ENTRY_POINT}"
"""For the back ends that ignore the other flag without a word."""
_COMMENT_OR_STRING = re.compile(r'//[^\n]*|"(?:[^"\\\n]|\\.)*"')


@dataclass(frozen=True)
class Spec:
    target: Target
    entries: Sequence[Entry]
    flag: str
    """The one that applies a codegen spec on this target."""
    user_spec: str = ""

    @cached_property
    def files(self) -> dict[str, str]:
        """The codegen spec is always there, so that a build script need not ask."""
        files = {FILES["codegen"]: self._codegen()}
        if entries := self._of("preprocessing"):
            main = f"@__transform_main(%module: {OP} {{transform.readonly}})"
            files[FILES["preprocessing"]] = _module(entries, _sequence(main, _calls(entries)))
        return files

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps([self.files, self.flags()]).encode()).hexdigest()[:32]

    def flags(self, folder: Path | None = None) -> list[str]:
        return self._flags({name: (folder or Path()) / name for name in self.files})

    def write(self, folder: Path) -> list[str]:
        return self.write_as(folder / FILES["codegen"])

    def write_as(self, path: Path) -> list[str]:
        """A preprocessing spec goes beside `path`. Returns the whole list of compile flags."""
        if path.is_dir():
            return self.write(path)
        path = path.resolve()
        beside = path.with_name(f"{path.stem}.preprocessing.mlir")
        paths = {name: path if name == FILES["codegen"] else beside for name in self.files}
        flags = self._flags(paths)
        for name, text in self.files.items():
            write_atomically(paths[name], text.encode())
        return flags

    def merged_with(self, user_spec: str) -> Self:
        """The user's own tuning spec runs after ours, so it has the last word on an op."""
        _split_user_spec(user_spec)
        return replace(self, user_spec=user_spec)

    def _flags(self, paths: dict[str, Path]) -> list[str]:
        codegen = paths[FILES["codegen"]]
        if "@" in self.flag and "@" in str(codegen):
            raise InputError(f"{codegen}: IREE cannot read a spec from a path with an @ in it")
        flags = [*self.target.flags, self.flag.format(codegen)]
        if preprocessing := paths.get(FILES["preprocessing"]):
            flags.append(f"--iree-preprocessing-transform-spec-filename={preprocessing}")
        return flags

    def _of(self, stage: Stage) -> list[Entry]:
        # An entry that absorbs a padding must get to an op before one that only names the op.
        entries = (entry for entry in self.entries if entry.stage == stage)
        return sorted(entries, key=lambda e: ("tensor.pad" not in e.config, e.signature))

    def _codegen(self) -> str:
        main = (
            f"{_ENTRY_POINT}(%function: {OP} {{transform.readonly}}) -> {OP}"
            " attributes {iree_codegen.tuning_spec_entrypoint}"
        )
        # An entry may run a pass on the function, which ends every handle to it or into it.
        body = f"%module = transform.get_parent_op %function : ({OP}) -> {OP}\n"
        body += _calls(self._of("codegen")) + _functions("%ours")
        head = theirs = tail = ""
        if self.user_spec:
            head, theirs, tail, returns = _split_user_spec(self.user_spec)
            body += (
                f"{'%theirs = ' if returns else ''}transform.include @user_kernel_config"
                f" failures(suppress) (%ours) : ({OP}) -> ({OP if returns else ''})\n"
                f"{_functions('%both')}"
            )
        entry_point = _sequence(main, body, "%both" if self.user_spec else "%ours")
        return head + _module(self._of("codegen"), entry_point, theirs) + tail


def best_entries(winners: Iterable[Winner]) -> list[Entry]:
    """Where winners disagree on a root op, the larger confirmed speedup decides."""
    chosen: dict[tuple[str, str], Entry] = {}
    for winner in sorted(winners, key=lambda w: (-w.speedup, w.candidate.id, w.id)):
        for entry in winner.candidate.entries:
            chosen.setdefault((entry.stage, entry.signature), entry)
    return [chosen[key] for key in sorted(chosen)]


def _module(entries: Sequence[Entry], entry_point: str, theirs: str = "") -> str:
    body = indent("".join(map(_symbols, entries)) + entry_point, "  ")
    return f"module attributes {{transform.with_named_sequence}} {{\n{theirs}{body}}}\n"


def _symbols(entry: Entry) -> str:
    argument = f"{OP} {{transform.readonly}}"
    matcher = _sequence(f"@match_{MARKER}(%op: {argument}) -> {OP}", entry.matcher, "%op")
    collect = f"%ops = transform.collect_matching @match_{MARKER} in %module : ({OP}) -> {OP}\n"
    action = _sequence(f"@apply_{MARKER}(%module: {argument})", collect + entry.config)
    text = f"// {entry.signature}\n{entry.definitions}{matcher}{action}\n"
    return text.replace(MARKER, entry.marker)


def _calls(entries: Sequence[Entry]) -> str:
    return "".join(
        f"transform.include @apply_{entry.marker} failures(propagate) (%module) : ({OP}) -> ()\n"
        for entry in entries
    )


def _functions(name: str) -> str:
    return f'{name} = transform.structured.match ops{{["func.func"]}} in %module : ({OP}) -> {OP}\n'


def _sequence(head: str, body: str, yielded: str = "") -> str:
    end = f"transform.yield {yielded} : {OP}" if yielded else "transform.yield"
    return f"transform.named_sequence {head} {{\n{indent(body + end, '  ')}\n}}\n"


def _split_user_spec(text: str) -> tuple[str, str, str, bool]:
    """What stands before, inside and after its module, and whether its entry point returns."""
    text = text.replace(_ENTRY_POINT, "@user_kernel_config")
    # Left in, this attribute would make IREE run their entry point twice.
    text = re.sub(r"iree_codegen\.tuning_spec_entrypoint\b", "user_entrypoint", text)
    code = _COMMENT_OR_STRING.sub(lambda found: " " * len(found[0]), text)
    module = re.search(r"^\s*(builtin\.)?module\b[^{]*?(attributes\s*\{[^}]*\}\s*)?\{", code, re.M)
    entry = re.search(r"named_sequence\s+@user_kernel_config\s*\([^)]*\)\s*(->)?", code)
    if not module or not entry:
        raise InputError(f"the spec to merge is not a module with a sequence {_ENTRY_POINT}")
    end, depth = module.end(), 1
    for brace in re.finditer("[{}]", code[module.end() :]):
        end, depth = module.end() + brace.start(), depth + (1 if brace[0] == "{" else -1)
        if not depth:
            return (
                text[: module.start()] + "\n",
                text[module.end() : end],
                text[end + 1 :],
                bool(entry[1]),
            )
    raise InputError("the spec to merge ends before its module is closed")
