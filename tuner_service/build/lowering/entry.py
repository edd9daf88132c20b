"""A model's entry points, with the names and arguments that IREE gives an ONNX model's."""

from collections.abc import Sequence

from tuner_service.compiler.emit.tensors import Tensor, TensorWriter
from tuner_service.compiler.text import commas, quoted
from tuner_service.graph.graph import Value
from tuner_service.problem.sizes import Size
from tuner_service.runtime.manifest import INTO

from ..dynamic.choosing import VIEW

_FENCE = "!hal.fence"
_FENCES = {"%wait": _FENCE, "%signal": _FENCE}
_NEVER_INLINED = "inlining_policy = #util.inline.never"


class Entries(TensorWriter):
    """All call one function, so they share its temporary memory.

    With `takes_results`, `symbol` takes a view or null for each result, after the arguments.
    """

    def __init__(
        self, name: str, inputs: Sequence[Value], results: Sequence[Value], takes_results: bool
    ) -> None:
        super().__init__()
        self._name, self._inputs, self._results = name, inputs, results
        self._arguments = {f"%arg{i}": VIEW for i in range(len(inputs))}
        self._given = {f"%out{i}": VIEW for i in range(len(results) * takes_results)}
        self._types = commas([VIEW] * len(results))

    def write(self, symbol: str) -> str:
        fences = 'iree.abi.model = "coarse-fences", '
        with self.region(self._head("public", "$async", self._arguments | _FENCES, fences)):
            self._return(self._run(self._nulls(), "%wait", "%signal"))
        self._waiting("", {})
        if self._given:
            self._waiting(INTO, self._given)
        every = self._arguments | self._given | _FENCES
        with self.region(self._head("private", "$run", every, f"{_NEVER_INLINED}, ")):
            self._on_tensors(symbol)
        return self.text

    def _waiting(self, suffix: str, given: dict[str, str]) -> None:
        with self.region(self._head("public", suffix, self._arguments | given)):
            device = self.op(f"hal.devices.get {self.size(0)} : !hal.device")
            done = self.op(
                f'hal.fence.create device({device} : !hal.device) flags("None") : {_FENCE}'
            )
            views = self._run([*given] or self._nulls(), self.op(f"util.null : {_FENCE}"), done)
            forever = f"timeout_millis({self.constant(-1, 'i32')})"
            status = self.op(f'hal.fence.await until([{done}]) {forever} flags("None") : i32')
            self.line(f'util.status.check_ok {status}, "the device failed"')
            self._return(views)

    def _on_tensors(self, symbol: str) -> None:
        inputs = []
        for view, value in zip(self._arguments, self._inputs, strict=True):
            sizes = [
                self.op(f"hal.buffer_view.dim<{view} : {VIEW}>[{i}] : index") for i in _open(value)
            ]
            text = f"hal.tensor.import wait(%wait) => {view} : {VIEW} -> {_typed(value, sizes)}"
            inputs.append(Tensor(self.op(text), value.shape, value.dtype))
        name, kinds = self.name(), commas(_typed(value, []) for value in self._results)
        taken = commas([*(each.type for each in inputs), *self._given.values()])
        passed = commas([*(each.name for each in inputs), *self._given])
        count, done = len(self._results), self.name()
        self.line(f"{name}:{count} = func.call @{symbol}({passed}) : ({taken}) -> ({kinds})")
        results = commas(f"{name}#{i}" for i in range(count))
        self.line(
            f"{done}:{count} = hal.tensor.barrier join({results} : {kinds}) => %signal : {_FENCE}"
        )
        views = []
        for i, value in enumerate(self._results):
            axes = (f"{name}#{i}, {self.size(axis)} : {_typed(value, [])}" for axis in _open(value))
            sizes = [self.op(f"tensor.dim {axis}") for axis in axes]
            views.append(
                self.op(f"hal.tensor.export {done}#{i} : {_typed(value, sizes)} -> {VIEW}")
            )
        self._return(views)

    def _head(self, visibility: str, suffix: str, arguments: dict[str, str], more: str = "") -> str:
        declared = commas(f"{name}: {kind}" for name, kind in arguments.items())
        head = f"util.func {visibility} @{quoted(self._name + suffix)}({declared})"
        return f"{head} -> ({self._types}) attributes {{{more}iree.abi.stub}}"

    def _nulls(self) -> list[str]:
        return [self.op(f"util.null : {VIEW}") for _ in self._given]

    def _run(self, given: Sequence[str], *fences: str) -> list[str]:
        views = [self.name() for _ in self._results]
        taken = commas((self._arguments | self._given | _FENCES).values())
        call = f"@{quoted(f'{self._name}$run')}({commas([*self._arguments, *given, *fences])})"
        self.line(f"{commas(views)} = util.call {call} : ({taken}) -> ({self._types})")
        return views

    def _return(self, views: Sequence[str]) -> None:
        self.line(f"util.return {commas(views)} : {self._types}")


def result_memory(out: TensorWriter, given: str, value: Value, item_bytes: int) -> str:
    """A `!hal.buffer`: that of the caller's view, or else a new one."""
    size, null = out.size(value.size * item_bytes), out.op(f"util.null : {VIEW}")
    missing, buffer = out.op(f"util.cmp.eq {given}, {null} : {VIEW}"), out.name()
    with out.region(f"{buffer} = scf.if {missing} -> !hal.buffer", "else"):
        device = out.op(f"hal.devices.get {out.size(0)} : !hal.device")
        allocator = out.op(f"hal.device.allocator<{device} : !hal.device> : !hal.allocator")
        kind = out.op('hal.memory_type<"DeviceLocal"> : i32')
        usage = out.op('hal.buffer_usage<"Transfer|DispatchStorage"> : i32')
        asked = f"affinity({out.constant(-1, 'i64')}) type({kind}) usage({usage})"
        new = out.op(
            f"hal.allocator.allocate<{allocator} : !hal.allocator> {asked} : !hal.buffer{{{size}}}"
        )
        out.line(f"scf.yield {new} : !hal.buffer")
    with out.region(""):
        own = out.op(f"hal.buffer_view.buffer<{given} : {VIEW}> : !hal.buffer")
        out.line(f"scf.yield {own} : !hal.buffer")
    return buffer


def _open(value: Value) -> list[int]:
    return [axis for axis, size in enumerate(value.shape) if isinstance(size, Size)]


def _typed(value: Value, sizes: Sequence[str]) -> str:
    return Tensor("", value.shape, value.dtype).type + f"{{{commas(sizes)}}}" * bool(sizes)
