"""Finds the marks that applied spec entries leave in a compiled module."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from math import prod
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import iree_codegen

from tuner_service.records import Entry

from .dispatches import annotated, describe
from .inject import CALL, REPLACED
from .reading import ancestor, attribute, parse, walk
from .text import MARKER

_DEFINED = re.compile(CALL.replace(MARKER, r"tuned_\w{16}"))


def replaced(entries: Sequence[Entry], text: str) -> dict[str, Counter[Entry]]:
    """By function. Just after the preprocessing spec, a replaced op is still there, and marked."""
    marks = {REPLACED.replace(MARKER, entry.marker): entry for entry in entries}
    module = parse(text)
    return {
        _name(function.operation): Counter(
            marks[name] for op in walk(function) for name in op.attributes if name in marks
        )
        for function in own_functions(module)
    }


def own_functions(module: Any) -> list[Any]:
    """An adapter's function stays behind, with an op that never runs."""
    functions = (op for op in module.body.operations if op.operation.name == "util.func")
    return [op for op in functions if not _DEFINED.fullmatch(_name(op.operation))]


def configured(entries: Sequence[Entry], text: str, imported: str) -> Counter[Entry]:
    """Equal dispatches share one function, so each call of a function counts.

    A 1x1 convolution's config also fits a matrix product of the `imported` model. Such a call is
    known by its location, and does not count.
    """
    marks, module = {entry.marker: entry for entry in entries}, parse(text)
    calls: dict[tuple[str, str], list[str]] = defaultdict(list)
    held = []
    for op in walk(module.operation):
        if op.name == "stream.cmd.dispatch":
            for callee in {(ref.value[0], ref.value[-1]) for ref in op.attributes["entry_points"]}:
                calls[callee].append(_origin(op.location))
        elif "lowering_config" in op.attributes:
            held += [(marks[name], op) for name in op.attributes if name in marks]
    model = parse(imported)
    products = {_product(model, op, _origin(op.location)) for op in walk(model.operation)} - {None}
    found: Counter[Entry] = Counter()
    for entry, op in held:
        if _has_config(op, entry):
            executable, function = ancestor(op, "hal.executable"), ancestor(op, "func.func")
            origins = calls[_name(executable), _name(function)]
            found[entry] += sum(_product(module, op, each) not in products for each in origins)
    return found


def _product(module: Any, op: Any, origin: str) -> tuple[str, int] | None:
    """What tells a matrix product from others. Ops may share a location, so its size counts too."""
    dispatch = describe(module, op) if op.name.startswith("linalg.") else None
    return (origin, prod(dispatch.bounds)) if dispatch and dispatch.kind == "contraction" else None


def _origin(location: Any) -> str:
    """Inlining wraps an op's own location in those of its callers."""
    return _origin(location.callee) if isinstance(location, ir.CallSiteLoc) else str(location)


def _has_config(op: Any, entry: Entry) -> bool:
    if not (text := annotated(entry)).startswith("#iree_codegen.compilation_info<"):
        return False
    info = iree_codegen.CompilationInfoAttr(ir.Attribute.parse(text, op.context))
    translation = attribute(ancestor(op, "func.func"), "translation_info")
    wanted = iree_codegen.TranslationInfoAttr(info.translation_info).pass_pipeline
    return bool(
        op.attributes["lowering_config"] == info.lowering_config
        and translation is not None
        and iree_codegen.TranslationInfoAttr(translation).pass_pipeline == wanted
    )


def _name(symbol: Any) -> str:
    return str(symbol.attributes["sym_name"].value)
