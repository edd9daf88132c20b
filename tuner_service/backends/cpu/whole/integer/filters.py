"""What is made of an 8-bit filter alone: its panels, and its sum for each output channel."""

from math import prod

from tuner_service.compiler.text import widening

from ..packing import geometry, pack, packed_shape
from ..program import Index, Program
from .words import Words


def packing_kernel(words: Words, width: int, fold: int) -> Program:
    """It takes the filter, its zero points if it has any, and ballast."""
    layer, given = words.layer, words.conv.operands[1]
    dtype, fold = words.dot.element if words.dot else "f32", fold * words.depth
    zeros = [(words.conv.out_channels, "i8")] * given.has("zero_point")
    packed = prod(packed_shape(layer, width, fold)), dtype
    out = Program([(prod(given.shape), "i8"), *zeros, (1, "i32"), packed])

    def weight(at: Index, channel: Index) -> str:
        value = _item(out, 0, at, given.dtype)
        if zeros:
            value = out.op(f"arith.subi {value}, {_item(out, 1, channel, given.dtype)} : i32")
        return out.op(f"arith.{'trunci' if words.dot else 'sitofp'} {value} : i32 to {dtype}")

    pack(out, geometry(layer, width, fold), weight)
    return out


def summing_kernel(words: Words) -> Program:
    layer, conv = words.layer, words.conv
    out = Program([(prod(conv.shape("w")), "i8"), (conv.out_channels, "i32")])
    sizes, sums = (layer.inputs, layer.down.kernel, layer.across.kernel), out.buffers[1]
    with out.each(0, layer.groups) as group, out.each(0, layer.outputs) as output:

        def add(number: Index, totals: list[str]) -> list[str]:
            place = zip((group, output, *out.split(number, sizes)), layer.w, strict=True)
            item = _item(out, 0, sum(i * stride for i, stride in place), conv.filter_dtype)
            return [out.op(f"arith.addi {totals[0]}, {item} : i32")]

        (total,) = out.carry((0, prod(sizes)), [out.constant(0, "i32")], "i32", add)
        at = out.value(group * layer.outputs + output)
        out.line(f"memref.store {total}, {sums.name}[{at}] : {sums.type}")
    return out


def _item(out: Program, binding: int, at: Index, dtype: str) -> str:
    buffer = out.buffers[binding]
    value = out.op(f"memref.load {buffer.name}[{out.value(at)}] : {buffer.type}")
    return out.op(f"{widening(dtype)} {value} : i8 to i32")
