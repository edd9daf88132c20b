"""Preprocessing entries that replace a model's ops with generated code.

`definitions` are MLIR text: `util.func private @$marker_call`, which is inlined, and the
executables that it dispatches. All their symbols start with `$marker`.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import starmap
from typing import Protocol

from tuner_service.problem import Conv
from tuner_service.problem.keys import simplest
from tuner_service.problem.sizes import unknowns
from tuner_service.records import Entry

from . import matchers
from .emit import anchor_attribute
from .emit.forward import ConvWriter
from .emit.steps import convert
from .emit.tensors import Tensor
from .matchers import ANY, OP, VALUE, Matcher
from .root import Root
from .text import MARKER, Writer, arithmetic, commas

CALL = f"{MARKER}_call"
REPLACED = f"{MARKER}_replaced"
"""The attribute that a replaced op is left with."""
_WHOLE = "problem "
_WHOLE_ABSORBS = 1000
"""More than any entry for a root op, so that it is tried first."""


@dataclass(frozen=True)
class Site:
    arguments: Sequence[str]
    """Handles of the values that the function is called with."""
    last: str = "%op"
    """The op whose result it replaces. No op is erased, so other users are unaffected."""


def inject(root: Root, definitions: str) -> Entry:
    """The function takes the unpadded input, the filter and the initial accumulators."""
    return rewrite(
        root.signature,
        matchers.root_op(root),
        lambda out: Site([out.input("%op", root), out.operand("%op", 1), out.operand("%op", 2)]),
        definitions,
        absorbs=int(root.is_padded),
    )


def rewrite(
    signature: str, matcher: str, prove: Callable[[Matcher], Site], definitions: str, absorbs: int
) -> Entry:
    """`matcher` accepts an op, `%op`, and `prove` matches the ops around it."""
    out = Matcher()
    with out.each("%ops", "%op"):
        site = prove(out)
        # What an earlier entry has replaced is still there, but nothing uses it.
        out.count(out.users(site.last), "gt", 0)
        _define(out, definitions)
        arguments = out.op(f"transform.merge_handles {commas(site.arguments)} : {VALUE}")
        result = out.op(f"transform.get_result {site.last}[all] : ({OP}) -> {VALUE}")
        call = f"inline_call @{CALL}({arguments}) -> {result} after {site.last}"
        with out.region(
            f"transform.util.cast_and_call {call}", f": ({OP}, {VALUE}, {VALUE}) -> ()"
        ):
            out.line("transform.type_conversion.tensor.cast_shape_dynamic_dims")
        out.line(f'transform.annotate %op "{REPLACED}" : {OP}')
    return Entry("preprocessing", signature, matcher, out.text, absorbs=absorbs)


def _define(out: Matcher, definitions: str) -> None:
    """As a string, so that a compile parses and verifies only the kernels that it uses."""
    table = out.op(f"transform.util.get_nearest_symbol_table %op : ({OP}) -> {OP}")
    text = json.dumps("\n".join(map(str.strip, definitions.splitlines())))
    with out.attempt(table, "%table"):
        out.count(out.within("%table", "util.func", f'sym_name = "{CALL}"'), "eq", 0)
        code = out.op(f"transform.param.constant {text} -> {ANY}")
        out.line(f"transform.util.deserialize_module {code} into %table : {ANY}, {OP}")


class Kernel(Protocol):
    @property
    def grid(self) -> tuple[int, int, int]:
        """Workgroup counts along x, y and z."""

    def function(self, name: str) -> str:
        """A `func.func` with a `!stream.binding` for each input, and one for the result."""


class Replacement(ConvWriter):
    """Writes `definitions`: ordinary ops, and dispatches of generated kernels."""

    def __init__(self) -> None:
        super().__init__()
        self._executables: dict[str, dict[str, Kernel]] = {MARKER: {}}

    @contextmanager
    def function(
        self, arguments: Sequence[Tensor], result: Tensor, sizes: Iterable[int] = ()
    ) -> Iterator[None]:
        """Only the type of `result` counts. The body ends with `give`.

        An index follows for each unknown in `sizes`, in the order of their names.
        """
        self.sizes = {atom.name: f"%{atom.name}" for atom in sorted(unknowns(sizes))}
        declared = [f"{each.name}: {each.type}" for each in arguments]
        declared += (f"{name}: index" for name in self.sizes.values())
        with self.region(f"util.func private @{CALL}({commas(declared)}) -> {result.type}"):
            yield

    def give(self, result: Tensor) -> None:
        self.line(f"util.return {result.name} : {result.type}")

    def added(self, sums: Tensor, start: Tensor) -> Tensor:
        """Adds the replaced op's initial value, which may be narrower, to sums from zero."""
        wide, axes = sums.dtype, range(len(start.shape))
        # The flag lets an initial value of zeros fold away.
        flag = " fastmath<nsz>" * (wide == "f32")

        def add(total: str, first: str, _: str) -> str:
            first = convert(self, first, start.dtype, wide)
            total = self.op(f"{arithmetic('add', wide)} {total}, {first}{flag} : {wide}")
            return convert(self, total, wide, start.dtype)

        return self.map([(sums, axes), (start, axes)], self.empty(start.shape, start.dtype), add)

    def dispatch(
        self,
        name: str,
        kernel: Kernel,
        inputs: Sequence[Tensor],
        shape: Sequence[int],
        dtype: str,
        *,
        constant: bool = False,
        scratch: int = 0,
        into: Tensor | None = None,
        counters: Tensor | None = None,
        sizes: Sequence[str] = (),
    ) -> Tensor:
        """IREE folds a `constant` one by compiling its whole executable, so it gets its own.

        `scratch` counts the 32-bit words of a last binding that only the kernel uses. `into` is
        an input that the kernel changes in place: the result then has no binding of its own.
        It changes the input `counters` too. `sizes` name the unknowns that follow its bindings.
        """
        owner = f"{MARKER}_constants" if constant else MARKER
        kernels = self._executables.setdefault(owner, {})
        name += str(len(kernels)) * (f"{MARKER}_{name}" in kernels)
        kernels[f"{MARKER}_{name}"] = kernel
        names = commas([*(each.name for each in inputs), *map(self.sizes.__getitem__, sizes)])
        types = commas([*map(self.sized, inputs), *["index"] * len(sizes)])
        text = f"flow.dispatch @{owner}::@{MARKER}_{name}({names}) : ({types}) ->"
        result = Tensor(self.name(), tuple(shape), dtype)
        given = f"{into.name} as {self.sized(result)}" if into else self.sized(result)
        unused = [self.sized(Tensor("", (scratch,), "i32"))] if scratch else []
        unused += [f"{counters.name} as {counters.type}"] if counters else []
        if unused:
            results = commas([result.name, *(self.name() for _ in unused)])
            self.line(f"{results} = {text} ({commas([given, *unused])})")
        else:
            self.line(f"{result.name} = {text} {given}")
        return result

    def ballast(self, words: int) -> Tensor:
        """An unread input: IREE folds no constant that outgrows its inputs by over 1 MiB."""
        return self.tensor("arith.constant dense<0> :", [words], "i32")

    @property
    def definitions(self) -> str:
        return self.text + "".join(starmap(_executable, self._executables.items()))


def _executable(symbol: str, kernels: dict[str, Kernel]) -> str:
    out = Writer()
    with out.region(f"stream.executable private @{symbol}"):
        for name, kernel in kernels.items():
            export = f"stream.executable.export public @{name}"
            with out.region(f"{export} workgroups() -> (index, index, index)"):
                counts = commas(out.constant(count, "index") for count in kernel.grid)
                out.line(f"stream.return {counts} : index, index, index")
        with out.region("builtin.module"):
            for name, kernel in kernels.items():
                out.lines(kernel.function(name))
    return out.text


def operands_of(root: Root) -> list[Tensor]:
    """The arguments of the function that `inject` takes."""
    shapes = tuple(size for size, _, _ in root.source), *root.shapes[1:]
    return list(map(Tensor, ("%x", "%w", "%start"), shapes, (*root.dtypes, root.accumulator)))


def whole_entry(conv: Conv, definitions: str) -> Entry:
    """Replaces all ops of an anchored problem. The function maps `arguments_of` to `result_of`."""
    matcher = Matcher()
    matcher.is_a("%op", "linalg.generic", anchor_attribute(conv))
    places = range(len(conv.arguments))
    return rewrite(
        f"{_WHOLE}{conv.key}",
        matcher.text,
        lambda out: Site([out.operand("%op", place) for place in places]),
        definitions,
        absorbs=_WHOLE_ABSORBS,
    )


def is_whole(entry: Entry) -> bool:
    return entry.signature.startswith(_WHOLE)


def applying(entries: Sequence[Entry], *, anchored: bool) -> list[Entry]:
    """A candidate may have a whole entry for the ops that we wrote, and another for any others."""
    fitting = [entry for entry in entries if is_whole(entry) == anchored]
    return fitting or list(entries)


def arguments_of(conv: Conv) -> list[Tensor]:
    return [Tensor(f"%arg{i}", *each) for i, each in enumerate(simplest(conv).arguments)]


def result_of(conv: Conv) -> Tensor:
    result = simplest(conv).operands[2]
    return Tensor("%result", result.shape, result.dtype)


def definitions_of(entries: Sequence[Entry]) -> str | None:
    """Those of a candidate's whole entry."""
    for entry in filter(is_whole, entries):
        for text in re.findall(r'transform\.param\.constant (".*") ->', entry.config):
            if CALL in text:
                return f"{json.loads(text)}\n"
    return None
