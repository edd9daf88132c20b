"""Generated code of the kernels that only the CPU has, for the generator's digest."""

import numpy as np

from tests.backends.cpu.test_operations import CASES, cheapest
from tests.quantized import quantization
from tests.support import conv
from tuner_service.backends import make_space, make_target

LAYER = {"in_channels": 64, "out_channels": 64, "input_size": 16, "constant_filter": True}
LAYER |= {"input_layout": "NHWC", "output_layout": "NHWC"}
ROW = LAYER | {"input_size": [1, 500], "kernel_size": [1, 7], "padding": [0, 3]}
INT8 = [LAYER | quantization(0), LAYER | quantization(1) | {"groups": 64}, LAYER | quantization(2)]


def sample_code():
    code = []
    for target in make_target("znver3"), make_target("znver4", threads=2):
        for fields in INT8:
            space = make_space(conv(**fields), target)
            for knobs in {each["algorithm"]: each for each in reversed(space.points)}.values():
                code.append([knobs, space.candidate(knobs).entries[0].config])
        for fields in ROW, {"in_channels": 64, "out_channels": 64, "input_size": 56}:
            space = make_space(conv(**fields), target)
            knobs = next(x for x in space.points if "axes" in x or "transposed" in x)
            code.append([knobs, space.candidate(knobs).entries[0].config])
        for make, *sizes in CASES:
            code.append(cheapest(make(np.random.default_rng(0), *sizes), target))
    return code
