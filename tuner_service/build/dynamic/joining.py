"""Joins the functions for several sizes into one module. It runs in a child.

All are at the phase where their arguments are buffer views, whatever front end they came from.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from iree.compiler import ir

from tuner_service.compiler.reading import attribute, walk
from tuner_service.runtime.manifest import RESULTS

from .choosing import GENERAL, VIEW, Choices, EntryPoint, function_for


def join(modules: Sequence[Path], target: Path, choices: Choices) -> None:
    """One module for each of the listed sizes, and then one for all others."""
    # Within one context equal weights are one attribute, which IREE then stores once.
    with ir.Context(), ir.Location.unknown():
        whole, *others = parsed = [ir.Module.parse(each.read_bytes()) for each in modules]
        (entry,) = entry_points(whole)
        name = name_of(entry)
        for place, module in enumerate(parsed):
            symbols = [op.operation for op in module.body.operations if "sym_name" in op.attributes]
            for op in symbols:
                if name_of(op).startswith(RESULTS):  # All share the first one's.
                    if place:
                        op.erase()
                    continue
                renamed = function_for(name_of(op), place)
                ir.SymbolTable.replace_all_symbol_uses(name_of(op), renamed, module.operation)
                hide(op, renamed, None if place < len(choices.sizes) else name)
        for op in (op for module in others for op in list(module.body.operations)):
            whole.body.append(op)
        add_entry_point(whole, name, entry, choices)
        save(whole, target)


def entry_points(module: Any) -> list[Any]:
    """Those that take and give buffer views alone, so not their twins that take fences."""

    def fits(op: Any) -> bool:
        kind = op.attributes["function_type"].value
        public = getattr(attribute(op, "sym_visibility"), "value", "public") == "public"
        return bool(public and kind.results and {*map(str, kind.inputs + kind.results)} == {VIEW})

    functions = (op.operation for op in module.body.operations if op.operation.name == "util.func")
    return list(filter(fits, functions))


def name_of(op: Any) -> str:
    return str(op.attributes["sym_name"].value)


def hide(op: Any, name: str, entry: str | None) -> None:
    """With an entry point, it belongs to that one's function for all unlisted sizes."""
    if op.name == "util.func" and entry:
        op.attributes[GENERAL] = ir.StringAttr.get(entry)
    if op.name == "util.func" and attribute(op, "iree.abi.stub") is not None:
        _hide_absent_fences(op)
        # Or there would be a copy of it for each call.
        op.attributes["inlining_policy"] = ir.Attribute.parse("#util.inline.never")
    op.attributes["sym_name"] = ir.StringAttr.get(name)
    op.attributes["sym_visibility"] = ir.StringAttr.get("private")


def _hide_absent_fences(stub: Any) -> None:
    """IREE does not compile a wait on the host for a fence that it knows to be null."""
    for op in [each for each in walk(stub) if each.name == "util.null"]:
        with ir.InsertionPoint.after(op):
            hidden = ir.Operation.create("util.optimization_barrier", [op.result.type], [op.result])
        op.result.replace_all_uses_except(hidden.result, hidden)


def add_entry_point(module: Any, name: str, like: Any, choices: Choices) -> None:
    kind = like.attributes["function_type"].value
    text = EntryPoint(name, len(kind.inputs), len(kind.results), choices).text
    source = ir.Module.parse(text)
    module.body.append(source.body.operations[0])


def save(module: Any, target: Path) -> None:
    module.operation.verify()
    with target.open("wb") as file:
        module.operation.write_bytecode(file)
