"""Keeps a model's intermediate tensors in one buffer from call to call.

Otherwise each call would allocate that memory: `local-sync` has no pool, `local-task`'s takes no
large buffer, and the CUDA driver's keeps nothing.
"""

from pathlib import Path
from typing import Any

from iree.compiler import ir

from .reading import ancestor, attribute, parse, producer, walk

_MEMORY, _MOMENT = "!stream.resource<transient>", "!stream.timepoint"


def keep_transients(path: Path) -> None:
    """Rewrites a module at the phase `stream`."""
    module = parse(path.read_text())
    functions = [op.operation for op in module.body if op.operation.name == "util.func"]
    ends = [op for each in functions for op in walk(each) if op.name == "stream.resource.dealloca"]
    with module.context, ir.Location.unknown():
        for number, end in enumerate(ends):
            start = producer(end.operands[0], "stream.resource.alloca")
            is_local = start and start.block == end.block and str(start.results[0].type) == _MEMORY
            if is_local and all(map(_is_fresh, end.operands[2:])):
                _keep(f"__transients_{number}", start, end)
    with path.open("wb") as file:
        module.operation.print(file=file, binary=True, enable_debug_info=True)


def _is_fresh(moment: Any) -> bool:
    """Whether its fence holds only the semaphores of this call's own work."""
    if join := producer(moment, "stream.timepoint.join"):
        return all(map(_is_fresh, join.operands))
    return bool(producer(moment, "stream.cmd.execute", "stream.resource.dealloca"))


def _declarations(name: str, device: Any, fixed: int) -> str:
    """`name` gives a buffer of at least a size. One of a `fixed` size is there from the start."""
    return f"""
        util.global private mutable @{name}_buffer : {_MEMORY}
        util.global private mutable @{name}_size = -1 : index
        util.global private mutable @{name}_free = #stream.timepoint<immediate> : {_MOMENT}
        util.func private @{name}(%size: index) -> {_MEMORY} {{
          %held = util.global.load @{name}_size : index
          %short = arith.cmpi slt, %held, %size : index
          %old = util.global.load @{name}_buffer : {_MEMORY}
          %buffer = scf.if %short -> {_MEMORY} {{
            %new = stream.resource.alloc uninitialized on({device}) : {_MEMORY}{{%size}}
            scf.yield %new : {_MEMORY}
          }} else {{
            scf.yield %old : {_MEMORY}
          }}
          %most = arith.maxsi %held, %size : index
          util.global.store %buffer, @{name}_buffer : {_MEMORY}
          util.global.store %most, @{name}_size : index
          util.return %buffer : {_MEMORY}
        }}
        util.initializer {{
          %size = arith.constant {fixed} : index
          util.call @{name}(%size) : (index) -> {_MEMORY}
          util.return
        }}"""


def _keep(name: str, start: Any, end: Any) -> None:
    """An asynchronous call waits until the one before it is done with the buffer."""
    constant = producer(size := start.operands[0], "arith.constant")
    fixed = attribute(constant, "value").value if constant else 1
    declarations = ir.Module.parse(_declarations(name, attribute(start, "affinity"), fixed))
    for op in list(declarations.body):
        op.move_before(ancestor(start, "util.func"))
    memory, moment = (result.type for result in start.results)
    free = {"global": ir.FlatSymbolRefAttr.get(f"{name}_free")}
    create = ir.Operation.create
    with ir.InsertionPoint(start):
        buffer = create("util.call", [memory], [size], {"callee": ir.FlatSymbolRefAttr.get(name)})
        last = create("util.global.load", [moment], attributes=free)
        ready = create("stream.timepoint.join", [moment], [last.result, *start.operands[1:]])
    # Not joined with `last`, for which that work has waited: the fence would grow with every call.
    with ir.InsertionPoint(end):
        (done,) = end.operands[2:] or create("stream.timepoint.immediate", [moment]).results
        create("util.global.store", [], [done], free)
    new = buffer.result, ready.result, done
    for old, value in zip([*start.results, end.result], new, strict=True):
        old.replace_all_uses_with(value)
    end.erase()
    start.erase()
