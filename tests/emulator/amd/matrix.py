"""Matrix products: MFMA on CDNA, WMMA on RDNA.

Consecutive lanes hold consecutive rows of A, or columns of B. Then come the blocks, if there are
several, and then further runs of k. Within a lane, k is consecutive.
"""

from functools import cache

import numpy as np

from .. import numerics
from ..errors import Fault
from .packed import element_formats
from .syntax import instruction


def _factors(waves, ins, operands, elements: str, size: int, blocks: int = 1) -> list[np.ndarray]:
    """Each as (wave, run of k, block, row or column, k within the run)."""
    if waves.masked and not waves.active[waves.running].all():
        raise Fault("a matrix instruction with some lanes off")
    runs = waves.kernel.lanes // (size * blocks)
    return [
        format.unpack(waves.words(operand)).reshape(waves.shape[0], runs, blocks, size, -1)
        for operand, format in zip(operands, element_formats(ins, elements), strict=True)
    ]


def _multiply(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """(wave, element), with the elements in the order of block, row and column."""
    count, _, blocks, size, _ = a.shape
    a = a.transpose(0, 2, 3, 1, 4).astype(np.float32, order="C").reshape(count, blocks, size, -1)
    b = b.transpose(0, 2, 1, 4, 3).astype(np.float32, order="C").reshape(count, blocks, -1, size)
    return (a @ b).reshape(count, -1)


def _accumulate(waves, ins, result, addend, product: np.ndarray, layout: np.ndarray) -> None:
    """`layout[register, lane]` is the element that lies there."""
    product = product[:, layout].transpose(1, 0, 2)
    step = addend.index is not None
    addends = [ins.format.decode(waves.word(addend, i * step)) for i in range(result.count)]
    for index, values in enumerate(addends):
        total = numerics.accumulate(product[index], values)
        waves.write_word(result, index, ins.format.encode(total))


@cache
def mfma_layout(size: int, blocks: int) -> np.ndarray:
    """Four registers hold four consecutive rows. Such groups go across the lanes, then on."""
    groups = np.arange(blocks * size * size).reshape(-1, 64 // size, 4, size)
    return groups.transpose(0, 2, 1, 3).reshape(-1, 64)


@instruction(
    r"v_mfma_[fi]32_(?P<size>4|16|32)x(?P=size)x\d+_?((?P<blocks>\d+)b_)?"
    r"(?P<elements>f32|xf32|f16|bf16|i8)(_1k)?"
)
def mfma(waves, ins, result, a, b, addend, *, size, blocks, elements):
    size, blocks = int(size), int(blocks or 1)
    product = _multiply(*_factors(waves, ins, (a, b), elements, size, blocks))
    _accumulate(waves, ins, result, addend, product, mfma_layout(size, blocks))


@instruction(
    r"v_smfmac_[fi]32_(?P<size>16|32)x(?P=size)x\d+_(?P<elements>f16|bf16|i8)", "cbsz abid"
)
def sparse_mfma(waves, ins, result, a, b, indices, *, size, elements):
    """A has two of every four elements along k, and `indices` two bits for the place of each."""
    if b.count == 8:
        raise NotImplementedError("gfx950's form of twice the depth")
    a_values, b_values = _factors(waves, ins, (a, b), elements, int(size))
    kept = np.arange(a_values.shape[-1])
    first = 0 if ins.modifiers.get("cbsz") else ins.modifiers.get("abid", 0) * len(kept) % 16
    places = (waves.words(indices) >> (2 * (first + kept))) & 3
    dense = np.zeros(b_values.shape, a_values.dtype)
    np.put_along_axis(dense, (places + kept // 2 * 4).reshape(a_values.shape), a_values, axis=-1)
    _accumulate(waves, ins, result, result, _multiply(dense, b_values), mfma_layout(int(size), 1))


# On RDNA 3 the rows go across the lanes first, and on RDNA 4 through the registers.
WMMA_LAYOUTS = {
    11: np.arange(256).reshape(8, 32),
    12: np.arange(256).reshape(2, 8, 16).transpose(1, 0, 2).reshape(8, 32),
}


@instruction(r"v_wmma_[fi]32_16x16x16_(?P<elements>f16|bf16|iu8)", "neg_lo")
def wmma(waves, ins, result, a, b, addend, *, elements):
    if waves.kernel.lanes == 64 or ("neg_lo" in ins.modifiers and elements != "iu8"):
        raise NotImplementedError("a wave of 64, or a negated factor")
    factors = _factors(waves, ins, (a, b), elements, 16)
    if waves.kernel.generation == 11:  # Each half of the wave must hold the whole of both.
        for operand in (a, b):
            words = waves.words(operand)[waves.running]
            if (words[:, :16] != words[:, 16:]).any():
                raise Fault("the halves of a wave hold different WMMA operands")
        factors = [each[:, :1] for each in factors]
    layout = WMMA_LAYOUTS[waves.kernel.generation]
    _accumulate(waves, ins, result, addend, _multiply(*factors), layout)
