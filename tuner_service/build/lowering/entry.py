"""A model's entry points, as IREE gives them to an ONNX model, and the memory of its results."""

from collections.abc import Sequence

from tuner_service.compiler.emit.tensors import Tensor, TensorWriter
from tuner_service.compiler.text import commas, quoted
from tuner_service.graph.graph import DTYPES, Graph, Value
from tuner_service.problem.sizes import Size
from tuner_service.runtime.manifest import GIVE, RESULTS, TAKE_BACK

from ..dynamic.choosing import VIEW

_FENCE = "!hal.fence"
_ASYNC = 'inlining_policy = #util.inline.never, iree.abi.model = "coarse-fences", iree.abi.stub'


def write_entries(out: TensorWriter, graph: Graph, symbol: str) -> None:
    """For a plan without ONNX nodes, which so saves the second that their pipeline takes."""
    arguments, name = [out.name() for _ in graph.inputs], quoted(f"{graph.name}$async")
    declared = [f"{each}: {VIEW}" for each in arguments]
    views = commas([VIEW] * len(graph.outputs))
    head = f"@{name}({commas([*declared, f'%wait: {_FENCE}', f'%signal: {_FENCE}'])}) -> ({views})"
    with out.region(f"util.func public {head} attributes {{{_ASYNC}}}"):
        out.line(f"util.return {commas(_on_tensors(out, graph, symbol, arguments))} : {views}")
    head = f"@{quoted(graph.name)}({commas(declared)}) -> ({views})"
    with out.region(f"util.func public {head} attributes {{iree.abi.stub}}"):
        done = out.op(f'hal.fence.create device({_device(out)}) flags("None") : {_FENCE}')
        given = commas([*arguments, out.op(f"util.null : {_FENCE}"), done])
        results = commas(out.name() for _ in graph.outputs)
        taken = commas([VIEW] * len(arguments) + [_FENCE] * 2)
        out.line(f"{results} = util.call @{name}({given}) : ({taken}) -> ({views})")
        forever = f"timeout_millis({out.constant(-1, 'i32')})"
        status = out.op(f'hal.fence.await until([{done}]) {forever} flags("None") : i32')
        out.line(f'util.status.check_ok {status}, "the device failed"')
        out.line(f"util.return {results} : {views}")


def _on_tensors(out: TensorWriter, graph: Graph, symbol: str, views: Sequence[str]) -> list[str]:
    inputs, exported = [], []
    for view, value in zip(views, graph.inputs, strict=True):
        sizes = [out.op(f"hal.buffer_view.dim<{view} : {VIEW}>[{i}] : index") for i in _open(value)]
        kind = _typed(value, sizes)
        inputs.append(out.op(f"hal.tensor.import wait(%wait) => {view} : {VIEW} -> {kind}"))
    results, done = ([out.name() for _ in graph.outputs] for _ in range(2))
    taken, given = (commas(map(_typed, values)) for values in (graph.inputs, graph.outputs))
    out.line(f"{commas(results)} = func.call @{symbol}({commas(inputs)}) : ({taken}) -> ({given})")
    barrier = f"hal.tensor.barrier join({commas(results)} : {given}) => %signal : {_FENCE}"
    out.line(f"{commas(done)} = {barrier}")
    for result, ready, value in zip(results, done, graph.outputs, strict=True):
        axes = (f"{result}, {out.size(axis)} : {_typed(value)}" for axis in _open(value))
        kind = _typed(value, [out.op(f"tensor.dim {axis}") for axis in axes])
        exported.append(out.op(f"hal.tensor.export {ready} : {kind} -> {VIEW}"))
    return exported


def result_setters(count: int) -> str:
    """Between a call of the first and one of the second, results are written into these views."""
    out, views = TensorWriter(), [f"%view{i}" for i in range(count)]
    for place in range(count):
        out.line(f"util.global private mutable @{RESULTS}{place} : {VIEW}")
    for name, given in (GIVE, views), (TAKE_BACK, []):
        declared = commas(f"{view}: {VIEW}" for view in given)
        with out.region(f"util.func public @{name}({declared}) attributes {{iree.abi.stub}}"):
            for place, view in enumerate(given or [out.op(f"util.null : {VIEW}")] * count):
                out.line(f"util.global.store {view}, @{RESULTS}{place} : {VIEW}")
            out.line("util.return")
    return out.text


def result_memory(out: TensorWriter, place: int, value: Value) -> str:
    """A `!hal.buffer`: that of the caller's view, or else a new one."""
    size, null = out.size(value.size * DTYPES[value.dtype].itemsize), out.op(f"util.null : {VIEW}")
    given = out.op(f"util.global.load @{RESULTS}{place} : {VIEW}")
    missing, buffer = out.op(f"util.cmp.eq {given}, {null} : {VIEW}"), out.name()
    with out.region(f"{buffer} = scf.if {missing} -> !hal.buffer", "else"):
        allocator = out.op(f"hal.device.allocator<{_device(out)}> : !hal.allocator")
        kind = out.op('hal.memory_type<"DeviceLocal"> : i32')
        usage = out.op('hal.buffer_usage<"Transfer|DispatchStorage"> : i32')
        asked = f"affinity({out.constant(-1, 'i64')}) type({kind}) usage({usage})"
        new = f"hal.allocator.allocate<{allocator} : !hal.allocator> {asked}"
        out.line(f"scf.yield {out.op(f'{new} : !hal.buffer{{{size}}}')} : !hal.buffer")
    with out.region(""):
        own = out.op(f"hal.buffer_view.buffer<{given} : {VIEW}> : !hal.buffer")
        out.line(f"scf.yield {own} : !hal.buffer")
    return buffer


def _device(out: TensorWriter) -> str:
    return out.op(f"hal.devices.get {out.size(0)} : !hal.device") + " : !hal.device"


def _open(value: Value) -> list[int]:
    return [axis for axis, size in enumerate(value.shape) if isinstance(size, Size)]


def _typed(value: Value, sizes: Sequence[str] = ()) -> str:
    return Tensor("", value.shape, value.dtype).type + f"{{{commas(sizes)}}}" * bool(sizes)
