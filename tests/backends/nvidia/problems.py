import random

from tests.backends.gpu.spaces import NHWC
from tests.support import conv
from tuner_service.backends import make_target
from tuner_service.backends.nvidia.kernels.family import Family, as_point

SMALL = NHWC | {"dtype": "f16", "batch": 2, "in_channels": 16, "out_channels": 24}
SMALL |= {"input_size": [7, 6], "kernel_size": 3, "padding": 1}


def small(**fields):
    return conv(**SMALL | fields)


def family_of(problem, arch="sm_90", split_k=None):
    return Family(problem, make_target(arch), 132, split_k)


def any_point(problem, seed, **wanted):
    """From anywhere in the space."""
    points = [p for p in family_of(problem).points if wanted.items() <= p.items()]
    return as_point(random.Random(seed).choice(points))
