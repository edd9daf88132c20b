"""Memory that a module keeps for the temporaries of a spec entry's kernels.

IREE's CUDA driver gives a call's temporary memory back to the system, and stock `iree-compile` has
no flag against that. So an entry may place a temporary in a buffer that is allocated at load time.

IREE does not order the users of such a buffer. It is therefore used only by the layer that gives a
synchronous function its one result, and only for what is computed from the function's arguments.
Anywhere else the function has temporaries of its own, and ours join their one allocation; or the
source is a constant, which IREE copies once.
"""

import re
from collections.abc import Callable, Sequence

from .emit import ANCHOR
from .emit.tensors import Tensor
from .inject import CALL, Replacement
from .matchers import ANY, OP, VALUE, Matcher
from .text import commas

_SWITCH = "tuner.keep"
"""Marks an unused op. Its operands are a flag, and the source and the result that decide it."""
_VIEWS = 'ops{["tensor.expand_shape", "tensor.collapse_shape", "tensor.cast", "hal.tensor.alias"]}'
_MOST_VIEWS = 6


class Workspace(Replacement):
    def __init__(self) -> None:
        super().__init__()
        self._buffers: list[str] = []
        self._switches: list[tuple[str, Tensor]] = []

    def keep(self, temporary: Tensor, source: Tensor) -> Tensor:
        """`temporary` is a dispatch's result, computed from the argument `source`."""
        kind, symbol = temporary.type, f"@{CALL}_workspace{len(self._buffers)}"
        self._buffers.append(_buffer(symbol, kind))
        flag = self.op("arith.constant false")
        self._switches.append((flag, source))
        result = Tensor(self.name(), temporary.shape, temporary.dtype)
        with self.region(f"{result.name} = scf.if {flag} -> {kind}", "else"):
            memory = self.op(f"util.global.load {symbol} : !hal.buffer")
            alias = f"hal.tensor.alias {temporary.name} : {kind} to {memory} : !hal.buffer"
            self.line(f"scf.yield {self.op(alias)} : {kind}")
        with self.region(""):
            self.line(f"scf.yield {temporary.name} : {kind}")
        return result

    def give(self, result: Tensor) -> None:
        for flag, source in self._switches:
            operands = f"{flag}, {source.name}, {result.name} : i1, {source.type}, {result.type}"
            self.op(f"builtin.unrealized_conversion_cast {operands} to i1 {{{_SWITCH}}}")
        super().give(result)

    @property
    def text(self) -> str:
        return super().text + "".join(self._buffers)


def _buffer(symbol: str, kind: str) -> str:
    """Not a tensor: it lands at the module's end, and IREE lowers those only ahead of their use."""
    return f"""\
        util.global private {symbol} : !hal.buffer
        util.initializer {{
          %memory = flow.tensor.alloca : {kind}
          %buffer = hal.tensor.export %memory : {kind} -> !hal.buffer
          util.global.store %buffer, {symbol} : !hal.buffer
          util.return
        }}\n"""


def never_kept(definitions: str) -> str:
    """For a call that no spec makes."""
    return re.sub(rf"^.*{{{_SWITCH}}}\n", "", definitions, flags=re.M)


def choose_kept(entries: str) -> str:
    """The transform ops that follow these entries, and set the flags of what may be kept."""
    if _SWITCH not in entries:
        return ""
    out = _Walk()
    with out.each(out.within("%module", "util.func"), "%function"):
        # An asynchronous function's results pass a barrier, where the walk ends.
        export = out.within("%function", "hal.tensor.export")
        out.count(export, "eq", 1)
        users = out.map(out.upstream(export, 0), out.users)
        with out.each(out.among(users, f"attributes {{{_SWITCH}}}"), "%switch"):
            imports = out.among(out.upstream("%switch", 1), 'ops{["hal.tensor.import"]}')
            out.count(imports, "eq", 1)
            flag = out.producer("%switch", 0, "arith.constant")
            true = out.op(f"transform.param.constant true -> {ANY}")
            out.line(f'transform.annotate {flag} "value" = {true} : {OP}, {ANY}')
    return out.text


class _Walk(Matcher):
    """Transform ops that map sets of ops to sets of ops."""

    def upstream(self, op: str, position: int) -> str:
        """The producer of an operand, and those behind it for as long as they pass a tensor on."""
        found = [self._source(op, position)]
        for _ in range(_MOST_VIEWS):
            views = self.among(found[-1], _VIEWS)
            anchors = self.among(found[-1], f"attributes {{{ANCHOR}}}")
            behind = [
                self.map(views, lambda view: self._source(view, 0)),
                self.map(anchors, lambda anchor: self._source(anchor, -2)),
            ]
            found.append(self._merged(behind))
        return self._merged(found)

    def among(self, ops: str, query: str) -> str:
        match = f"transform.structured.match {query}"
        return self.map(ops, lambda op: self.op(f"{match} in {op} : ({OP}) -> {OP}"))

    def map(self, ops: str, step: Callable[[str], str]) -> str:
        op, result = self.name(), self.name()
        with self.region(f"{result} = transform.foreach {ops} : {OP} -> {OP}"):
            self.line(f"^bb0({op}: {OP}):")
            self.line(f"transform.yield {step(op)} : {OP}")
        return result

    def _source(self, op: str, position: int) -> str:
        value = self.operand(op, position)
        return self.op(f"transform.get_defining_op {value} : ({VALUE}) -> {OP}")

    def _merged(self, handles: Sequence[str]) -> str:
        return self.op(f"transform.merge_handles {commas(handles)} : {OP}")
