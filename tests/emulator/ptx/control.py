"""Branches and barriers."""

from ..errors import Fault
from .syntax import instruction


@instruction("bra", "uni")
def branch(threads, ins, label):
    threads.branch(threads.kernel.labels[label], threads.active)


@instruction("ret|exit", "uni")
def end(threads, ins):
    threads.end(threads.active)


@instruction("bar|barrier", "cta sync aligned")
def barrier(threads, ins, number, count=None):
    if count is not None:
        raise NotImplementedError("a barrier for part of a workgroup")
    threads.wait_at_barrier(threads.active)


@instruction(r"bar\.warp", "sync")
def warp_barrier(threads, ins, members):
    if threads.warps_meet():
        threads.shared.copies.warp_barrier(threads.active)


@instruction("trap")
def trap(threads, ins):
    if threads.active.any():
        raise Fault("trap")


@instruction("fence|membar|prefetch", "sc acq_rel cta gpu sys gl global L1 L2")
def no_effect(threads, ins, *operands):
    pass
