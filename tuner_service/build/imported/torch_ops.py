"""Rewrites the ops of an imported ONNX model that IREE would lower wrongly, or not at all."""

import re
from collections.abc import Callable
from typing import Any

from iree.compiler import ir

from tuner_service.compiler.reading import walk
from tuner_service.graph.onnx.writing import ON_THE_HOST

_ON_INTEGERS = {
    "Add": "torch.aten.add.int",
    "Mul": "torch.aten.mul.int",
    "Div": "torch.aten.floordiv.int",
    "Min": "torch.prim.min.int",
    "Max": "torch.prim.max.int",
}


def rewrite_ops(module: Any) -> None:
    for op in [each for each in walk(module) if each.name == "torch.operator"]:
        name = op.attributes["name"].value.removeprefix("onnx.")
        with module.context, op.location, ir.InsertionPoint(op):
            if name in _REWRITES:
                results = _REWRITES[name](op)
            elif op.location == ir.Location.name(ON_THE_HOST):
                results = [_size(op, _ON_INTEGERS[name])]
            elif name == "Reshape" and "?" in f"{op.operands[0].type}{op.result.type}":
                results = [_reshaped(op)]
            else:
                is_open = name in ("Conv", "Gather", "Pad") and "?" in str(op.operands[0].type)
                if is_open or (name.startswith("Gather") and "<[]" not in str(op.operands[1].type)):
                    x = op.operands[0]
                    op.operands[0] = _fenced(_to_builtin(x), "start", x.type)
                if name == "Pad" and "?" in str(op.result.type):
                    _fence_result(op)
                if name == "ScatterND":
                    op.operands[0] = _copied(op.operands[0])
                continue
        for old, new in zip(op.results, results, strict=True):
            old.replace_all_uses_with(new)
        op.erase()


def _value(name: str, kind: object, *operands: Any, **attributes: Any) -> Any:
    return ir.Operation.create(name, [ir.Type.parse(str(kind))], operands, attributes).result


def _constant(number: int, kind: str) -> Any:
    return _value("arith.constant", kind, value=ir.Attribute.parse(f"{number} : {kind}"))


def _item(tensor: Any) -> Any:
    return _value("torch.aten.item", "!torch.int", tensor)


def _flag(tensor: Any) -> Any:
    return _value("torch.aten.Bool.int", "!torch.bool", _item(tensor))


def _check(op: Any) -> list[Any]:
    """ONNX has no op that fails a call."""
    message = {"message": op.attributes["torch.onnx.message"]}
    ir.Operation.create("torch.runtime.assert", [], [_flag(op.operands[0])], message)
    return []


def _size(op: Any, name: str) -> Any:
    """As a tensor op it would be a dispatch, and the host would wait for it."""
    size = _value(name, "!torch.int", *map(_item, op.operands))
    return _value("torch.prim.NumToTensor.Scalar", op.result.type, size)


def _equal(op: Any) -> list[Any]:
    """IREE folds `x == x` to true, though x may be NaN. It leaves `x != x` alone."""
    differ = _value("torch.aten.ne.Tensor", op.result.type, *op.operands)
    return [_value("torch.aten.logical_not", op.result.type, differ)]


def _branch(op: Any) -> Any:
    types = [each.type for each in op.results]
    new = ir.Operation.create("torch.prim.If", types, [_flag(op.operands[0])], regions=2)
    # The importer orders the regions by name, so `else_branch` is the first.
    for region, old in zip(new.regions, reversed(list(op.regions)), strict=True):
        with ir.InsertionPoint(block := region.blocks.append()):
            results = map(_opaque, _moved(old.blocks[0], block))
            ir.Operation.create("torch.prim.If.yield", [], list(results))
    return new.results


def _loop(op: Any) -> Any:
    (steps, _, *states), (old,) = op.operands, op.regions[0].blocks
    types = [each.type for each in states]
    going = _value("torch.constant.bool", "!torch.bool", value=ir.BoolAttr.get(True))
    operands = [_item(steps), going, *map(_opaque, states)]
    new = ir.Operation.create("torch.prim.Loop", types, operands, regions=1)
    block = new.regions[0].blocks.append(ir.Type.parse("!torch.int"), *types)
    with ir.InsertionPoint(block):
        number = _value("torch.prim.NumToTensor.Scalar", steps.type, block.arguments[0])
        given = number, op.operands[1], *list(block.arguments)[1:]
        for argument, value in zip(old.arguments, given, strict=True):
            argument.replace_all_uses_with(value)
        results = map(_opaque, _moved(old, block)[1:])
        ir.Operation.create("torch.prim.Loop.condition", [], [going, *results])
    return new.results


def _moved(old: Any, new: Any) -> list[Any]:
    """Moves a block's ops, and gives its results."""
    *ops, end = old.operations
    for op in ops:
        new.append(op)
    return list(end.operands)


def _opaque(x: Any) -> Any:
    """IREE sees nothing of how the tensor was made.

    Where control flow joins, it might else take a dynamic offset into a buffer for the other's 0.
    """
    builtin = _to_builtin(x)
    sizes = _dynamic_sizes(builtin)
    hidden = _value("util.optimization_barrier", builtin.type, builtin)
    return _from_builtin(_value("flow.tensor.tie_shape", builtin.type, hidden, *sizes), x.type)


def _fenced(builtin: Any, side: str, kind: Any) -> Any:
    """IREE fails where it fuses a slice with a step into a gather.

    On GPUs it is also wrong or fails where it fuses across a padding, or anything into a gather.
    """
    barrier = f"iree_tensor_ext.compute_barrier.{side}"
    return _from_builtin(_value(barrier, builtin.type, builtin, *_dynamic_sizes(builtin)), kind)


def _fence_result(op: Any) -> None:
    with ir.InsertionPoint.after(op):
        builtin = _to_builtin(op.result)
        result = _fenced(builtin, "end", op.result.type)
        op.result.replace_all_uses_except(result, builtin.owner.operation)


def _copied(x: Any) -> Any:
    """IREE may scatter into a tensor that is also a result, and it drops a plain copy."""
    one = _value("util.optimization_barrier", "i64", _constant(1, "i64"))
    return _value("torch.aten.mul.Scalar", x.type, x, _value("torch_c.from_i64", "!torch.int", one))


def _dynamic_sizes(builtin: Any) -> list[Any]:
    axes = [axis for axis, size in enumerate(builtin.type.shape) if size < 0]
    return [_value("tensor.dim", "index", builtin, _constant(axis, "index")) for axis in axes]


def _reshaped(op: Any) -> Any:
    """IREE guesses which dynamic axes match, and takes [?, ?] to [?, 1] as a cast."""
    (x, shape), result = op.operands, _builtin(op.result.type)
    sizes = []
    for axis, size in enumerate(wanted := ir.Type.parse(result).shape):
        if size >= 0:
            sizes.append(_constant(size, "i64"))
            continue
        # The shape is a `Concat` of `Unsqueeze`s, or one of those.
        part = shape.owner.operands[axis] if len(wanted) > 1 else shape
        sizes.append(_value("torch_c.to_i64", "i64", _item(part.owner.operands[0])))
    listed = _value("tensor.from_elements", f"tensor<{len(sizes)}xi64>", *sizes)
    return _from_builtin(_value("tensor.reshape", result, _to_builtin(x), listed), op.result.type)


def _to_builtin(x: Any) -> Any:
    return _value("torch_c.to_builtin_tensor", _builtin(x.type), x)


def _from_builtin(x: Any, kind: Any) -> Any:
    return _value("torch_c.from_builtin_tensor", kind, x)


def _builtin(kind: Any) -> str:
    *sizes, element = re.findall(r"[\w?]+", str(kind).partition("<")[2])
    return f"tensor<{'x'.join([*sizes, element.lstrip('su')])}>"


_REWRITES: dict[str, Callable[[Any], Any]] = {
    "tuner.Require": _check,
    "tuner.Opaque": lambda op: [_opaque(op.operands[0])],
    "Equal": _equal,
    "If": _branch,
    "Loop": _loop,
}
