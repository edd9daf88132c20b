"""A back end with no kernels for quantization tunes the root op inside such a problem."""

import pytest

from tests.backends.gpu.running import mismatches
from tests.quantized import RESIDUAL
from tests.support import conv
from tuner_service.backends import build, make_space, make_target
from tuner_service.compiler.emit import emit
from tuner_service.records import Module


@pytest.mark.parametrize("arch", ["sm_80", "gfx942"])
@pytest.mark.thorough(keep=1)
def test_a_gpus_first_candidate_is_right(arch):
    types = {"dtype": "u8", "output_dtype": "u8", "epilogue": RESIDUAL}
    zeros = {"input_ops": ["zero_point"], "filter_ops": ["zero_point"]}
    problem = conv(in_channels=16, input_size=4, constant_filter=True, **types, **zeros)
    space = make_space(problem, target := make_target(arch))
    module = build(emit(problem), target, space.candidate(space.points[0]))
    assert isinstance(module, Module), module.message
    assert mismatches(arch, problem, module.vmfb) == [None]
