"""Works around two faults of IREE's GPU code for a `tensor.pad` that it was told to fuse."""

from typing import Any

from iree.compiler import ir

from .emit.tensors import Tensor, TensorWriter
from .reading import attribute, walk


def fence_dynamic_pads(module: Any) -> bool:
    """At the phase `abi`, so that they become a fill and a copy.

    Fused into a 1-D convolution of a batch they are wrong, and no spec reaches dynamic sizes.
    """
    pads = [op for op in _pads(module) if not op.result.type.has_static_shape]
    for op in pads:
        with module.context, ir.InsertionPoint.after(op), op.location:
            index, shape = ir.IndexType.get(), op.result.type.shape
            axes = (ir.IntegerAttr.get(index, axis) for axis, n in enumerate(shape) if n < 0)
            places = [_made("arith.constant", index, value=axis) for axis in axes]
            sizes = [_made("tensor.dim", index, op.result, each.result) for each in places]
            barrier = "iree_tensor_ext.compute_barrier.end"
            fence = _made(barrier, op.result.type, op.result, *(each.result for each in sizes))
            op.result.replace_all_uses_except(fence.result, [fence, *sizes])
    return bool(pads)


def rewrite_lone_pads(module: Any) -> bool:
    """At the phase `flow`. A pad that ended up in a dispatch of its own loses its offset."""
    pads = [
        op
        for op in _pads(module)
        if op.result.type.has_static_shape and len(op.operands) == 1
        if all(use.owner.name.endswith("dispatch.tensor.store") for use in op.result.uses)
    ]
    for op in pads:
        (filler,) = list(op.regions[0].blocks[0].operations)[-1].operands
        replacement = ir.Module.parse(_as_a_gather(op), module.context)
        (block,) = replacement.body.operations[0].regions[0].blocks
        for formal, actual in zip(block.arguments, (op.operands[0], filler), strict=True):
            formal.replace_all_uses_with(actual)
        *body, end = block.operations
        for each in body:
            each.move_before(op)
        op.result.replace_all_uses_with(end.operands[0])
        end.erase()  # Or it would stay among the uses of what was moved.
        op.erase()
    return bool(pads)


def _as_a_gather(pad: Any) -> str:
    """A function of the source and of the value that fills."""
    out, kinds = TensorWriter(), (pad.operands[0].type, pad.result.type)
    x, y = (Tensor("%source", tuple(each.shape), str(each.element_type)) for each in kinds)

    def element(_: str) -> str:
        inside, places = out.op("arith.constant true"), []
        axes = out.positions(len(x.shape)), attribute(pad, "static_low"), x.shape
        for position, low, size in zip(*axes, strict=True):
            place = out.op(f"arith.subi {position}, {out.size(low)} : index")
            fits = out.op(f"arith.cmpi ult, {place}, {out.size(size)} : index")
            inside = out.op(f"arith.andi {inside}, {fits} : i1")
            places.append(out.op(f"arith.select {fits}, {place}, {out.size(0)} : index"))
        return out.op(f"arith.select {inside}, {out.extract(x, places)}, %filler : {x.element}")

    with out.region(f"func.func @pad({x.name}: {x.type}, %filler: {x.element}) -> {y.type}"):
        out.line(f"return {out.map([], out.empty(y.shape, y.dtype), element).name} : {y.type}")
    return out.text


def _pads(module: Any) -> list[Any]:
    return [op for op in walk(module.operation) if op.name == "tensor.pad"]


def _made(name: str, kind: Any, *operands: Any, **attributes: Any) -> Any:
    return ir.Operation.create(name, [kind], operands, attributes)
