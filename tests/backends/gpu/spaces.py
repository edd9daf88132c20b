import json
from functools import cache

from tests.support import conv
from tuner_service.backends import build, make_space, make_target
from tuner_service.compiler.emit import emit
from tuner_service.records import Module, Pins

NHWC = {"input_layout": "NHWC", "filter_layout": "OHWI", "output_layout": "NHWC"}
NCHW = {"input_layout": "NCHW", "filter_layout": "OIHW", "output_layout": "NCHW"}
LAYER = NHWC | {"dtype": "f16", "batch": 2, "in_channels": 64, "out_channels": 128}
LAYER |= {"input_size": [32, 32], "kernel_size": 3, "padding": 1}


def layer(**fields):
    return conv(**LAYER | fields)


@cache
def space_of(problem, arch, split_k=None):
    return make_space(problem, make_target(arch), Pins(split_k))


def first(space, **wanted):
    found = next((knobs for knobs in space.points if wanted.items() <= knobs.items()), None)
    assert found, f"no point has {wanted}"
    return found


def built(problem, arch, knobs):
    candidate = space_of(problem, arch).candidate(knobs)
    json.dumps(candidate.to_json())
    module = build(emit(problem), make_target(arch), candidate)
    assert isinstance(module, Module), (module.status, module.message, knobs)
    return module
