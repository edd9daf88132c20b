"""The scalar fallback, for a tensor that is not aligned to 16 bytes.

In a model, IREE hands over a slice of a flat tensor in place, whatever its offset.
"""

from math import prod

from .computation import PART, Computation
from .epilogue import PtxMath, finish, multiply_add, stepped
from .indexing import digits
from .ptx import Ptx
from .values import inside, load, rounded


def sum_each_element(ptx: Ptx, computation: Computation, threads: int) -> None:
    """A grid-stride loop over the result. With split-K, the first part does the whole sum."""
    thread, workgroup, workgroups = (
        ptx.number("mov.u32", name) for name in ("%tid.x", "%ctaid.x", "%nctaid.x")
    )
    for each in computation.products:
        kept = {name: size for name, size in each.loops.items() if name in each.used_by(2)}
        summed = {name: size for name, size in each.loops.items() if name not in kept}
        count, depth = prod(kept.values()), prod(summed.values())
        left = ptx.variable(workgroup * -threads + count)
        with ptx.loop(left, 0):
            position = ptx.read(left) + thread * -1 + -1
            place, present = digits(position, kept), ptx.below(position, count)
            total, terms = ptx.variable(0), ptx.variable(depth - 1)
            if depth:
                with ptx.loop(terms, -1):
                    here = place | digits(ptx.read(terms), summed)
                    when = ptx.below(place.get(PART, 0), 1, present)
                    views = [computation.view(each, i) for i in range(2)]
                    [one], [other] = (
                        load(ptx, pointer, view, here, 1, inside(ptx, view, here, when))
                        for pointer, view in zip(ptx.pointers, views, strict=False)
                    )
                    if steps := computation.input_steps:
                        read = inside(ptx, views[0], here, when)
                        extras = zip(ptx.pointers[2:], computation.input_views(each), strict=False)
                        [one] = stepped(PtxMath(ptx, "f32"), steps, extras, here, "", [one], read)
                        one = ptx.op("selp.b32", rounded(ptx, one, views[0].dtype), 0, read)
                    multiply_add(ptx, total, one, other, computation.sum_type)
                    ptx.do("sub.s32", terms, terms, 1)
            output = computation.output(each.indices[2], each.loops)
            finish(ptx, output, place, "G", [total], present)
            ptx.do("sub.s32", left, left, workgroups * threads)
