"""The root ops of the dispatches that IREE forms, and spec entries that configure them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import iree.compiler  # noqa: F401  Waits for a thread that is still registering the dialects.
from iree.compiler.dialects import iree_codegen, linalg

from tuner_service.records import Entry, Target

from . import matchers
from .invoke import run_compiler
from .matchers import ANY, OP
from .reading import ancestor, attribute, loop_sizes, parse
from .text import MARKER


@dataclass(frozen=True)
class Dispatch:
    """A convolution or contraction after unit axes were folded, with IREE's own config on it."""

    module: Any
    """Owns `op` and its context."""
    op: Any
    kind: matchers.Kind
    dims: dict[str, list[int]]
    """The loops in each role, under the names and in the order of the kind's matcher."""

    @cached_property
    def maps(self) -> list[Any]:
        return [each.value for each in linalg.get_indexing_maps(self.op)]

    @property
    def dtypes(self) -> list[str]:
        return [str(operand.type.element_type) for operand in self.op.operands]

    @cached_property
    def bounds(self) -> list[int]:
        sizes = loop_sizes(self.op)
        return [sizes[loop] for loop in range(self.maps[0].n_dims)]

    @property
    def reductions(self) -> list[int]:
        kept = {index.position for index in self.maps[2].results}
        return [loop for loop in range(len(self.bounds)) if loop not in kept]

    @property
    def signature(self) -> str:
        indices = " ".join(str(each).partition(" -> ")[2] for each in self.maps)
        return f"{self.kind} {self.bounds} {' '.join(self.dtypes)} {indices}"

    def ancestor(self, name: str) -> Any:
        return ancestor(self.op, name)

    @property
    def default_lowering(self) -> Any:
        return attribute(self.op, "lowering_config")

    @property
    def default_translation(self) -> Any:
        return attribute(self.ancestor("func.func"), "translation_info")

    @cached_property
    def matcher(self) -> str:
        sizes = {role: [self.bounds[loop] for loop in loops] for role, loops in self.dims.items()}
        maps = [f"affine_map<{each}>" for each in self.maps]
        return matchers.linalg_op(self.kind, self.dtypes, maps, sizes)

    def entry(self, compilation_info: object) -> Entry:
        return Entry("codegen", self.signature, self.matcher, annotate("%ops", compilation_info))


def annotate(handle: str, compilation_info: object) -> str:
    return (
        f"%config = transform.param.constant {compilation_info} -> {ANY}\n"
        f'transform.annotate {handle} "compilation_info" = %config : {OP}, {ANY}\n'
        f'transform.annotate {handle} "{MARKER}" : {OP}\n'
    )


def annotated(entry: Entry) -> str:
    """The `compilation_info` in an entry's config."""
    return entry.config.partition("transform.param.constant ")[2].partition(f" -> {ANY}")[0]


def find_dispatches(source: str, target: Target, flags: Sequence[str] = ()) -> list[Dispatch]:
    """The distinct dispatches, the costliest first. `flags` may name a preprocessing spec."""
    stop = ["--compile-to=executable-configurations", "--iree-codegen-add-tuner-attributes"]
    module = parse(run_compiler([*target.flags, *flags, *stop], source=source))
    found = {}
    for op in iree_codegen.get_tuner_root_ops(module):
        if dispatch := describe(module, op.operation):
            found[dispatch.signature] = dispatch
    return sorted(found.values(), key=lambda dispatch: -prod(dispatch.bounds))


def describe(module: Any, op: Any) -> Dispatch | None:
    """None for an op that is neither a convolution nor a contraction."""
    if len(op.operands) != 3 or len(op.results) != 1:
        return None
    kind: matchers.Kind
    if linalg.isa_contraction_op(op):
        kind, dims = "contraction", linalg.infer_contraction_dimensions(op)
    elif linalg.isa_convolution_op(op):
        kind, dims = "convolution", linalg.infer_convolution_dimensions(op)
    else:
        return None
    return Dispatch(module, op, kind, {r: list(getattr(dims, r)) for r in matchers.ROLES[kind]})
