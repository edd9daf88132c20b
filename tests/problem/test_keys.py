import pytest

from tests.support import conv


def blocks(*sides):
    return [{"in": list(inputs), "out": list(outputs)} for inputs, outputs in sides]


HALVES = blocks((range(4), range(8)), (range(4, 8), range(8, 16)))
PINNED = [
    ({}, "5cc9751c2aea0976a21dd7d074893f59"),
    (
        {"direction": "dgrad", "dtype": "bf16", "batch": 4, "stride": [2, 1], "groups": 2},
        "9cedb7b6eec1b0a61b723db4f37c7f0a",
    ),
    (
        {"direction": "wgrad", "dtype": "f16", "output_dtype": "f32", "dilation": [2, 1, 1]},
        "4252e0d02a9abb35da1130c740c9400b",
    ),
    (
        {"dtype": "i8", "groups": 2, "input_layout": "GNWC", "filter_layout": "WIO"},
        "7341811329ebbca89a20c505ac8c6083",
    ),
    (
        {"input_ops": ["scale"], "epilogue": ["bias", {"op": "clamp", "min": 0, "max": 6}]},
        "9c5fee6fe4d8c9521104ece87dae0da1",
    ),
    ({"blocks": blocks(([0, 2], [1, 0]), ([2], [5]))}, "86c93f857e66d64665f55124e957ce94"),
]


@pytest.mark.parametrize(("fields", "key"), PINNED)
def test_pinned_keys(fields, key):
    """Stored winners are found by these: a change here loses them."""
    assert conv(**fields).key == key


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (
            {},
            {"name": "stem", "batch": 1, "epilogue": [], "output_size": 10, "output_dtype": "f32"},
        ),
        ({"stride": 2}, {"stride": 2, "padding": None, "pad_left": 1}),
        ({"kernel_size": 1}, {"kernel_size": 1, "dilation": 5}),
        ({"kernel_size": 12}, {"kernel_size": 12, "stride": 3}),
        ({"input_layout": "NHWC"}, {"input_layout": "GNHWC", "filter_layout": "OIHWG"}),
        ({"groups": 2}, {"groups": 2, "input_layout": "NGCHW", "filter_layout": "GOIHW"}),
        ({"groups": 2}, {"blocks": HALVES}),
        ({}, {"blocks": blocks((range(8), range(16)))}),
        ({"epilogue": [{"op": "clamp", "min": 0}]}, {"epilogue": [{"op": "clamp", "min": -0.0}]}),
        ({"epilogue": ["relu"]}, {"epilogue": [{"op": "relu"}]}),
    ],
)
def test_the_same_computation_has_one_key(one, other):
    assert conv(**one).key == conv(**other).key


def test_different_computations_have_different_keys():
    changes = [
        {},
        {"direction": "dgrad"},
        {"direction": "wgrad"},
        {"dtype": "f16"},
        {"filter_dtype": "f16"},
        {"output_dtype": "f16"},
        {"batch": 2},
        {"in_channels": 16},
        {"in_channels": 16, "out_channels": 8},
        {"groups": 2},
        {"groups": 2, "input_layout": "GNCHW"},
        {"groups": 2, "input_layout": "NCGHW"},
        {"groups": 2, "filter_layout": "HWIO"},
        {"input_size": [10]},
        {"input_size": [10, 1]},
        {"stride": 2},
        {"stride": 2, "input_size": 9},
        {"dilation": 2},
        {"padding": None, "pad_left": 2},
        {"padding": None, "pad_right": 2},
        {"padding": None, "pad_left": 1},
        {"input_layout": "NHWC"},
        {"output_layout": "NHWC"},
        {"filter_layout": "OHWI"},
        {"input_ops": ["relu"]},
        {"filter_ops": ["relu"]},
        {"epilogue": ["relu"]},
        {"epilogue": ["relu", "bias"]},
        {"epilogue": ["bias", "relu"]},
        {"epilogue": ["scale"]},
        {"epilogue": [{"op": "scale", "value": 0}]},
        {"blocks": HALVES[::-1]},
        {"blocks": HALVES[:1]},
        {"blocks": HALVES, "filter_layout": "HWIO"},
    ]
    assert len({conv(**fields).key for fields in changes}) == len(changes)
