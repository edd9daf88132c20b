"""DPP: a prefix that takes an instruction's first source from another lane."""

from copy import copy

import numpy as np

from .operands import TEMPORARY

# The lane that each lane reads. Reading outside one's own row of 16 is invalid.
WITHIN_ROWS = {
    "quad_perm": lambda lane, picks: (lane & ~3) | np.array(picks)[lane & 3],
    "dpp8": lambda lane, picks: (lane & ~7) | np.array(picks)[lane & 7],
    "row_shl": lambda lane, n: lane + n,
    "row_shr": lambda lane, n: lane - n,
    "row_ror": lambda lane, n: (lane & ~15) | ((lane - n) & 15),
    "row_mirror": lambda lane, _: lane ^ 15,
    "row_half_mirror": lambda lane, _: lane ^ 7,
    "row_xmask": lambda lane, n: lane ^ n,
    "row_share": lambda lane, n: (lane & ~15) | n,
    "row_newbcast": lambda lane, n: (lane & ~15) | n,
}
ACROSS_ROWS = {
    "row_bcast": lambda lane, n: (lane & ~15) - 1 if n == 15 else np.where(lane > 31, 31, -1),
    "wave_shl": lambda lane, _: lane + 1,
    "wave_shr": lambda lane, _: lane - 1,
    "wave_rol": lambda lane, _: (lane + 1) & 63,
    "wave_ror": lambda lane, _: (lane - 1) & 63,
}
PATTERNS = WITHIN_ROWS | ACROSS_ROWS


def take_controls(modifiers: dict) -> dict:
    names = modifiers.keys() & {*PATTERNS, "row_mask", "bank_mask", "bound_ctrl", "fi"}
    return {name: modifiers.pop(name) for name in names}


def execute(waves, ins) -> None:
    """A lane with no valid source is left alone, or with bound_ctrl reads 0."""
    controls, lane = ins.dpp, waves.lane[0]
    (pattern,) = controls.keys() & PATTERNS
    other = PATTERNS[pattern](lane, controls[pattern])
    valid = (
        (other >> 4) == (lane >> 4)
        if pattern in WITHIN_ROWS
        else (other >= 0) & (other < len(lane))
    )
    other = other % len(lane)
    if "fi" not in controls:
        valid = valid & waves.active[:, other]
    rows, banks = controls.get("row_mask", 15), controls.get("bank_mask", 15)
    enabled = ((rows >> (lane // 16)) & (banks >> (lane // 4 % 4)) & 1).astype(bool)

    operands = list(ins.operands)
    source = operands[ins.first_source] = copy(operands[ins.first_source])
    waves.registers[TEMPORARY] = np.where(valid, waves.each_lane(waves.word(source))[:, other], 0)
    source.index = TEMPORARY
    with waves.only(enabled & (valid | ("bound_ctrl" in controls or pattern == "dpp8"))):
        ins.function(waves, ins, *operands)
