"""The layers that a GPU is measured on."""

from tuner_service.problem.parse import parse_problem

_LAST = {"input_layout": "NHWC", "filter_layout": "OHWI", "output_layout": "NHWC"}


def _layer(dtype, channels, outputs, size, kernel, *, batch=32, layout=_LAST, **rest):
    shape = {"in_channels": channels, "out_channels": outputs, "input_size": size}
    window = {"kernel_size": kernel, "padding": kernel // 2}
    return parse_problem({"dtype": dtype, "batch": batch} | shape | window | layout | rest)


LAYERS = {
    "3x3_56": _layer("f16", 64, 64, 56, 3),
    "3x3_14": _layer("bf16", 256, 256, 14, 3),
    "3x3_7": _layer("f16", 512, 512, 7, 3),
    "3x3_64_wide": _layer("bf16", 320, 320, 64, 3, batch=2),
    "3x3_stride2": _layer("f16", 128, 128, 56, 3, stride=2),
    "3x3_28_nchw": _layer("f16", 128, 128, 28, 3, layout={}),
    "1x1_28": _layer("f16", 128, 512, 28, 1),
    "1x1_14_nchw": _layer("bf16", 1024, 256, 14, 1, layout={}),
    "stem_7x7": _layer("f16", 3, 64, 224, 7, batch=16, stride=2),
    "depthwise": _layer("f16", 192, 192, 28, 3, groups=192),
    "dgrad_3x3": _layer("bf16", 128, 128, 28, 3, direction="dgrad"),
    "dgrad_stride2": _layer("f16", 256, 256, 28, 3, stride=2, direction="dgrad"),
    "dgrad_1x1": _layer("f16", 1024, 256, 14, 1, direction="dgrad"),
    "wgrad_3x3": _layer("f16", 128, 128, 28, 3, direction="wgrad"),
    "wgrad_1x1": _layer("bf16", 256, 1024, 14, 1, direction="wgrad"),
    "wgrad_3x3_nchw": _layer("bf16", 256, 256, 14, 3, layout={}, direction="wgrad"),
}
