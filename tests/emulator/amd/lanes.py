"""Instructions that move values between the lanes of a wave. dpp.py has the prefix for that."""

import re

import numpy as np

from .. import numerics
from ..formats import U32
from .syntax import instruction


def _from_lanes(waves, values, lanes):
    lanes = np.broadcast_to(lanes, (waves.shape[0], lanes.shape[1])) % waves.kernel.lanes
    return np.take_along_axis(waves.each_lane(values), lanes.astype(np.intp), axis=1)


@instruction("v_readlane_b32")
def read_lane(waves, ins, result, source, lane):
    waves.write_word(result, 0, _from_lanes(waves, waves.word(source), waves.word(lane)))


@instruction("v_readfirstlane_b32")
def read_first_lane(waves, ins, result, source):
    first = waves.active.argmax(1, keepdims=True)
    waves.write_word(result, 0, _from_lanes(waves, waves.word(source), first))


@instruction("v_writelane_b32")
def write_lane(waves, ins, result, source, lane):
    """It ignores exec."""
    chosen = (waves.lane == waves.word(lane) % waves.kernel.lanes) & waves.running[:, None]
    waves.registers[result.index] = np.where(chosen, waves.word(source), waves.word(result))


@instruction("v_mbcnt_(?P<half>lo|hi)_u32_b32")
def count_lower_lanes(waves, ins, result, mask, addend, *, half):
    lower = ((1 << waves.lane) - 1) >> (32 if half == "hi" else 0)
    waves.write(result, U32, np.bitwise_count(waves.word(mask) & lower) + waves.word(addend))


def _gather_active(waves, result, source, lanes) -> None:
    """A lane that is off gives 0."""
    values = np.where(waves.active, waves.word(source), 0)
    waves.write_word(result, 0, _from_lanes(waves, values, lanes))


@instruction("ds_bpermute_b32", "offset")
def gather(waves, ins, result, address, source):
    lanes = (waves.word(address) + ins.modifiers.get("offset", 0)) // 4
    if waves.kernel.generation == 11:  # It stays within each half of a wave of 64.
        lanes = (waves.lane & 32) | (lanes & 31)
    _gather_active(waves, result, source, lanes)


@instruction("ds_permute_b32", "offset")
def scatter(waves, ins, result, address, source):
    lanes = (waves.word(address) + ins.modifiers.get("offset", 0)) // 4 % waves.kernel.lanes
    values, senders = np.zeros(waves.shape, np.uint32), np.nonzero(waves.active)
    values[senders[0], waves.each_lane(lanes)[senders]] = waves.words(source)[..., 0][senders]
    waves.write_word(result, 0, values)


@instruction("ds_swizzle_b32", "offset")
def swizzle(waves, ins, result, source):
    mode, *numbers = re.findall(r"\w+", ins.modifiers["offset"])[1:]
    lane = waves.lane
    match mode:
        case "SWAP":
            other = lane ^ int(numbers[0])
        case "REVERSE":
            other = lane ^ (int(numbers[0]) - 1)
        case "BROADCAST":
            other = (lane & -int(numbers[0])) | int(numbers[1])
        case "QUAD_PERM":
            other = (lane & ~3) | np.array(numbers, int)[lane & 3]
        case "BITMASK_PERM":  # Each of five bits is 0, 1, preserved or inverted.
            kept = int(numbers[0].translate(str.maketrans("01pi", "0011")), 2)
            flipped = int(numbers[0].translate(str.maketrans("01pi", "0101")), 2)
            other = (lane & (32 | kept)) ^ flipped
        case _:
            raise NotImplementedError(f"the swizzle {mode}")
    _gather_active(waves, result, source, other)


@instruction("v_permlane(?P<across>x?)16_b32", "op_sel")
def permute_rows(waves, ins, result, source, low, high, *, across):
    """Each lane's nibble picks a lane of its own row of 16, or of the neighboring row."""
    nibbles = numerics.join(waves.word(high), waves.word(low)).view(np.int64)
    lanes = ((waves.lane & ~15) ^ (16 if across else 0)) | (
        (nibbles >> (4 * (waves.lane & 15))) & 15
    )
    values = _from_lanes(waves, waves.word(source), lanes)
    fetch_inactive, bound_control = ins.modifiers.get("op_sel", [0, 0])[:2]
    if not fetch_inactive:
        otherwise = 0 if bound_control else waves.word(result)
        values = np.where(_from_lanes(waves, waves.active, lanes), values, otherwise)
    waves.write_word(result, 0, values)


@instruction("v_permlane64_b32")
def exchange_halves(waves, ins, result, source):
    waves.write_word(result, 0, _from_lanes(waves, waves.word(source), waves.lane ^ 32))


@instruction("v_permlane(?P<span>16|32)_swap_b32", "bound_ctrl fi")
def swap_rows(waves, ins, first, second, *, span):
    """The odd runs of `span` lanes of the first change places with the even runs of the second."""
    a, b, other = waves.word(first), waves.word(second), waves.lane ^ int(span)
    odd = waves.lane & int(span)
    waves.write_word(first, 0, np.where(odd, _from_lanes(waves, b, other), a))
    waves.write_word(second, 0, np.where(odd, b, _from_lanes(waves, a, other)))
