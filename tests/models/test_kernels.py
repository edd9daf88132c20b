"""What lies between a plan's layers runs on the back end's kernels."""

import numpy as np

from tests.models.graph import attentions
from tests.models.graph.sketch import Sketch
from tests.models.test_planned import built_right


def test_a_cpu_runs_each_kind_on_its_own_kernel(tmp_path):
    s = Sketch()
    x = s("Transpose", last := s.input(2, 7, 9, 12), perm=[0, 3, 1, 2])
    most = s("MaxPool", x, kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 1, 0], ceil_mode=1)
    grouped = s("Reshape", x, [2, 3, -1])
    grouped = s("InstanceNormalization", grouped, s.random(3), s.random(3))
    outputs = [
        s("Concat", most, s.conv(most, 4, 1), axis=1),
        s("GlobalAveragePool", x),
        s("Resize", x, "", np.float32([1, 1, 2, 1.5]), mode="linear"),
        s("Mul", s("Reshape", grouped, [2, 12, 7, 9]), s.random(12, 1, 1)),
        s("Softmax", s("LayerNormalization", last, s.random(12))),
        attentions.guarded_against_blind_queries(s),
        attentions.across_channels_first(s),
    ]
    module = built_right(tmp_path, s, s.model(*outputs), accept="predicted").module
    kinds = "pool concat mean resize groupnorm layernorm softmax attention transpose"
    assert [kind for kind in kinds.split() if f"_{kind}\0".encode() not in module] == []
