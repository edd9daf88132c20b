"""Gives an MLIR model's dynamic sizes their values. It runs in a child."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from iree.compiler import ir

from tuner_service.compiler.reading import walk
from tuner_service.importers.sizes import Dims, combinations

from .choosing import Choices, Sizes, function_for, symbol_at
from .joining import add_entry_point, entry_points, hide, name_of, save

Places = Mapping[str, list[tuple[int, int]]]


def freeze(source: Path, target: Path, dims: Dims) -> None:
    """`source` takes buffer views."""
    with ir.Context(), ir.Location.unknown():
        module = ir.Module.parse(source.read_bytes())
        table = ir.SymbolTable(module.operation)
        for entry in entry_points(module):
            name = name_of(entry)
            twins = [table[each].operation for each in (name, f"{name}$async") if each in table]
            places = _places(twins[-1])
            sizes = combinations({symbol: dims[symbol] for symbol in places if symbol in dims})
            if len(sizes) == 1:
                _freeze(twins[-1], places, sizes[0])
                continue
            for place, each in enumerate([*sizes, None]):
                copies = [op.clone(ip=ir.InsertionPoint(module.body)).operation for op in twins]
                for op in copies:
                    renamed = function_for(name_of(op), place)
                    ir.SymbolTable.replace_all_symbol_uses(name_of(op), renamed, copies[0])
                    hide(op, renamed, name if each else None)
                _freeze(copies[-1], places, each or {})
            add_entry_point(module, name, entry, Choices(places, sizes, [], general=True))
            for op in twins:
                op.erase()
        save(module, target)


def _imports(function: Any) -> Iterator[tuple[int, Any]]:
    for op in list(walk(function)):
        if op.name == "hal.tensor.import" and isinstance(op.operands[0].owner, ir.Block):
            yield ir.BlockArgument(op.operands[0]).arg_number, op


def _places(function: Any) -> Places:
    found: dict[str, list[tuple[int, int]]] = {}
    for argument, op in _imports(function):
        for axis in (axis for axis, size in enumerate(op.results[0].type.shape) if size < 0):
            found.setdefault(symbol_at(argument, axis), []).append((argument, axis))
    return found


def _freeze(function: Any, places: Places, sizes: Sizes) -> None:
    """A cast at each argument, which IREE's canonicalization carries through the ops."""
    given = {place: size for symbol, size in sizes.items() for place in places[symbol]}
    for argument, op in _imports(function):
        (value,), index = op.results, ir.IndexType.get()
        shape = [given.get((argument, axis), size) for axis, size in enumerate(value.type.shape)]
        dynamic = [axis for axis, size in enumerate(value.type.shape) if size < 0]
        for axis, dim in zip(dynamic, list(op.operands)[1:], strict=False):
            if shape[axis] >= 0:
                with ir.InsertionPoint.at_block_begin(function.regions[0].blocks[0]):
                    number = {"value": ir.IntegerAttr.get(index, shape[axis])}
                    constant = ir.Operation.create("arith.constant", [index], [], number)
                dim.replace_all_uses_with(constant.result)
        static = ir.RankedTensorType.get(shape, value.type.element_type)
        with ir.InsertionPoint.after(op):
            known = ir.Operation.create("tensor.cast", [static], [value])
            again = ir.Operation.create("tensor.cast", [value.type], [known.result])
        value.replace_all_uses_except(again.result, known)
