"""Small networks of the usual kinds. Each gives its sketch and its results' names."""

import numpy as np

from tests.graph.sketch import Sketch


def linear(s, x, inputs, outputs):
    return s("Add", s("MatMul", x, s.random(inputs, outputs) / inputs**0.5), s.random(outputs))


def head(s, x, channels):
    pooled = s("Flatten", s("GlobalAveragePool", x))
    return s("Softmax", s("Gemm", pooled, s.random(channels, 16) / channels**0.5, s.random(16)))


def resnet(s, batch):
    x = s("Relu", s.conv(s.input(batch, 3, 18, 16), 16, 3, strides=[2, 2]))
    x = s("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    body = s.conv(s("PRelu", s.conv(x, 16), s.random(16, 1, 1)), 32, 1)
    return [head(s, s("Relu", s("Add", body, s.conv(x, 32, 1))), 32)]


def mobilenet(s, batch):
    x = s.conv(s.input(batch, 3, 10, 8), 8, 3, strides=[2, 2])
    wide = s("HardSwish", s.conv(s("Clip", s.conv(x, 32, 1), 0.0, 6.0), 32, group=32))
    squeezed = s("Relu", s.conv(s("GlobalAveragePool", wide), 8, 1))
    excited = s("Mul", s("Sigmoid", s.conv(squeezed, 32, 1)), wide)
    return [head(s, s("Add", x, s.conv(excited, 8, 1)), 8)]


def convnext(s, batch):
    x = s.conv(s.input(batch, 3, 12, 16), 16, 4, strides=[4, 4], pads=[0] * 4)
    y = s("Transpose", s.conv(x, 16, 5, group=16), perm=[0, 2, 3, 1])
    y = s("LayerNormalization", y, s.random(16), s.random(16))
    y = linear(s, s("Gelu", linear(s, y, 16, 32)), 32, 16)
    return [s("Add", x, s("Mul", s("Transpose", y, perm=[0, 3, 1, 2]), s.random(16, 1, 1)))]


def unet(s, batch):
    pooling = {"kernel_shape": [2, 2], "strides": [2, 2]}
    first = s("Relu", s.conv(s.input(batch, 3, 8, 12), 8))
    second = s("Relu", s.conv(s("MaxPool", first, **pooling), 16))
    low = s.conv(s("AveragePool", second, **pooling), 16)
    low = s("GroupNormalization", low, s.random(16), s.random(16), num_groups=2)
    scales = np.array([1, 1, 2, 2], np.float32)
    up = s.conv(s("Concat", second, s("Resize", low, "", scales, mode="linear"), axis=1), 16)
    up = s.conv(up, 8, 2, "ConvTranspose", strides=[2, 2], pads=[0] * 4)
    return [s.conv(s("Concat", up, first, axis=1), 2, 1)]


def vit(s, batch):
    x = s.conv(s.input(batch, 3, 12, 12), 32, 4, strides=[4, 4], pads=[0] * 4)
    x = s("Transpose", s("Reshape", x, [0, 32, -1]), perm=[0, 2, 1])
    y = s("LayerNormalization", x, s.random(32), s.random(32))
    y = s("Transpose", s("Reshape", linear(s, y, 32, 96), [0, 0, 3, 2, 16]), perm=[2, 0, 3, 1, 4])
    q, k, v = (s("Gather", y, np.array(i)) for i in range(3))
    scores = s("Mul", s("MatMul", q, s("Transpose", k, perm=[0, 1, 3, 2])), 0.25)
    y = s("Transpose", s("MatMul", s("Softmax", scores), v), perm=[0, 2, 1, 3])
    x = s("Add", x, linear(s, s("Reshape", y, [0, 0, 32]), 32, 32))
    return [s("Mul", s("Tanh", x), s("Sigmoid", s("Neg", x)))]


KINDS = {each.__name__: each for each in (resnet, mobilenet, convnext, unet, vit)}


def network(kind, batch, dynamic=(), seed=0):
    """`dynamic` are the input's axes that the model leaves open."""
    s = Sketch(seed, opset=21)
    model = s.model(*KINDS[kind](s, batch))
    for axis in dynamic:
        model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = "bchw"[axis]
    return model, s.feed["x0"]
