"""Gives an MLIR model's dynamic sizes their values. It runs in a child."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from iree.compiler import ir

from tuner_service.compiler.reading import walk
from tuner_service.importers.sizes import Dims, combinations, fixed_sizes, listed

from .choosing import Choices, Sizes, function_for, symbol_at
from .joining import add_entry_point, entry_points, hide, name_of, save


def freeze(source: Path, target: Path, dims: Dims) -> list[str]:
    """`source` takes buffer views. Returns the sizes that have a list."""
    with ir.Context(), ir.Location.unknown():
        module = ir.Module.parse(source.read_bytes())
        several = [_for_sizes(module, entry, listed(dims)) for entry in entry_points(module)]
        save(module, target)
    return sorted({symbol for each in several for symbol in each})


def _for_sizes(module: Any, entry: Any, lists: Mapping[str, list[int]]) -> list[str]:
    name, table = name_of(entry), ir.SymbolTable(module.operation)
    twins = [table[each].operation for each in (name, f"{name}$async") if each in table]
    places: dict[str, list[tuple[int, int]]] = {}
    for argument, op in _imports(twins[-1]):
        for axis in _dynamic(op):
            places.setdefault(symbol_at(argument, axis), []).append((argument, axis))
    fixed = fixed_sizes(lists)
    several = {symbol: lists[symbol] for symbol in places if symbol in lists.keys() - fixed}
    if not several:
        _freeze(twins[-1], fixed)
        return []
    choices = Choices(places, combinations(several))
    for place, sizes in enumerate([*choices.sizes, {}]):
        copies = [op.clone(ip=ir.InsertionPoint(module.body)).operation for op in twins]
        for op in copies:
            renamed = function_for(name_of(op), place)
            ir.SymbolTable.replace_all_symbol_uses(name_of(op), renamed, copies[0])
            hide(op, renamed, None if sizes else name)
        _freeze(copies[-1], {**fixed, **sizes})
    add_entry_point(module, name, entry, choices)
    for op in twins:
        op.erase()
    return list(several)


def _imports(function: Any) -> Iterator[tuple[int, Any]]:
    for op in list(walk(function)):
        if op.name == "hal.tensor.import" and isinstance(op.operands[0].owner, ir.Block):
            yield ir.BlockArgument(op.operands[0]).arg_number, op


def _dynamic(imported: Any) -> list[int]:
    return [axis for axis, size in enumerate(imported.results[0].type.shape) if size < 0]


def _freeze(function: Any, sizes: Sizes) -> None:
    """Each argument is imported as static, and IREE's canonicalization carries that on."""
    for argument, op in _imports(function):
        (value,), (view, *rest), index = op.results, op.operands, ir.IndexType.get()
        shape, dims = list(value.type.shape), dict(zip(_dynamic(op), rest, strict=False))
        known = {
            axis: dims.pop(axis) for axis in _dynamic(op) if symbol_at(argument, axis) in sizes
        }
        for axis, dim in known.items():
            shape[axis] = sizes[symbol_at(argument, axis)]
            with ir.InsertionPoint.at_block_begin(function.regions[0].blocks[0]):
                number = {"value": ir.IntegerAttr.get(index, shape[axis])}
                constant = ir.Operation.create("arith.constant", [index], [], number)
            dim.replace_all_uses_with(constant.result)
        attributes = {name: op.attributes[name] for name in op.attributes}
        counts, outer = list(attributes["operandSegmentSizes"]), attributes["target_encoding"].value
        counts[1] = len(dims)
        attributes["operandSegmentSizes"] = ir.DenseI32ArrayAttr.get(counts)
        encoding, static = (
            ir.RankedTensorType.get(shape, t.element_type) for t in (outer, value.type)
        )
        attributes["target_encoding"] = ir.TypeAttr.get(encoding)
        operands = [view, *dims.values(), *rest[len(dims) + len(known) :]]
        with ir.InsertionPoint(op):
            new = ir.Operation.create(op.name, [static], operands, attributes)
            value.replace_all_uses_with(
                ir.Operation.create("tensor.cast", [value.type], [new.result]).result
            )
        op.erase()
