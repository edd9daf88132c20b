import itertools
import json

import pytest

from tests.support import SMALL, conv
from tuner_service.problem import Conv, ProblemError, Step
from tuner_service.problem.parse import parse_problem

CHANNELS = {"in_channels": 2, "out_channels": 3}


def test_defaults():
    assert parse_problem(CHANNELS | {"input_size": 8, "kernel_size": 3}).to_json() == CHANNELS | {
        "direction": "fwd",
        "dtype": "f32",
        "filter_dtype": "f32",
        "output_dtype": "f32",
        "batch": 1,
        "groups": 1,
        "input_size": [8, 8],
        "kernel_size": [3, 3],
        "output_size": [6, 6],
        "stride": [1, 1],
        "dilation": [1, 1],
        "pad_left": [0, 0],
        "pad_right": [0, 0],
        "input_layout": "NCHW",
        "filter_layout": "OIHW",
        "output_layout": "NCHW",
    }


def test_shorthand():
    assert conv(padding=[1, 2]) == conv(padding=None, pad_left=[1, 2], pad_right=[1, 2])
    assert conv(stride=[1, 2, 3]).kernel_size == (3, 3, 3)
    assert conv(input_layout="nwc").filter_layout == "OIW"
    assert conv(input_layout="GNDHWC").rank == 3
    assert conv(batch=2.0).batch == 2
    assert (conv(dtype="i8").filter_dtype, conv(dtype="i8").output_dtype) == ("i8", "i32")
    steps = conv(epilogue=["bias", {"op": "clamp", "max": 6}]).epilogue
    assert steps == (Step("bias"), Step("clamp", max=6))


def test_json_round_trip():
    problem = conv(
        name="x",
        direction="dgrad",
        input_ops=[{"op": "scale", "value": 0}],
        epilogue=["bias", {"op": "clamp", "min": 0}],
        blocks=[{"in": [0, 2], "out": [1, 0]}],
    )
    data = json.loads(json.dumps(problem.to_json()))
    assert parse_problem(data) == Conv.from_json(data) == problem
    assert parse_problem(data).name == "x"


def windows(size, kernel, stride, dilation, padding):
    starts = range(0, size + padding, stride)
    return sum(start + (kernel - 1) * dilation < size + padding for start in starts)


@pytest.mark.parametrize("missing", ["input_size", "kernel_size"])
def test_the_third_size_against_counting_windows(missing):
    given = "kernel_size" if missing == "input_size" else "input_size"
    grid = itertools.product(range(1, 8), range(1, 5), (1, 2, 3), (1, 2), (0, 1, 3))
    for known, output, stride, dilation, pad in grid:
        pairs = {n: (n, known) if missing == "input_size" else (known, n) for n in range(1, 40)}
        fits = [n for n, pair in pairs.items() if windows(*pair, stride, dilation, pad) == output]
        data = CHANNELS | {given: [known], "output_size": output, "pad_right": pad}
        data |= {"stride": stride, "dilation": dilation}
        if len(fits) == 1:
            assert getattr(parse_problem(data), missing) == (fits[0],)
            continue
        expected = f"W can be {' or '.join(map(str, fits))}$" if fits else "no size gives"
        with pytest.raises(ProblemError, match=f"^{missing}: .*{expected}"):
            parse_problem(data)


@pytest.mark.parametrize(
    ("fields", "field", "cause"),
    [
        ({"in_channels": None}, "in_channels", "integer"),
        ({"strides": 2}, "strides", "did you mean stride?"),
        ({"direction": "back"}, "direction", "'back' is not supported"),
        ({"dtype": "fp8"}, "dtype", "'fp8' is not supported"),
        ({"dtype": "tf32"}, "dtype", "'tf32' is not supported"),
        ({"dtype": "i32"}, "dtype", "output type only"),
        ({"filter_dtype": "i8"}, "filter_dtype", "does not mix"),
        ({"output_dtype": "i8"}, "output_dtype", "needs i8 or u8 operands"),
        ({"batch": 0}, "batch", "at least 1"),
        ({"batch": True}, "batch", "not true or false"),
        ({"batch": 1.5}, "batch", "integer"),
        ({"batch": 2**31}, "batch", "over the limit"),
        ({"groups": 0}, "groups", "at least 1"),
        ({"groups": 16}, "groups", "does not divide in_channels"),
        ({"input_size": None}, "input_size", "give two of"),
        ({"input_size": []}, "input_size", "at least 1"),
        ({"input_size": [4] * 4}, "input_size", "at most 3"),
        ({"input_size": [8, "x"]}, "input_size[1]", "integer"),
        ({"input_size": [8, 8], "stride": [1]}, "stride", "1 entries for a 2-D problem"),
        ({"input_size": 2**17}, "input_size", "2^36"),
        ({"kernel_size": 13}, "kernel_size", "the output is empty"),
        ({"output_size": 9}, "output_size", "the other sizes give [10, 10]"),
        ({"stride": 0}, "stride", "at least 1"),
        ({"dilation": -1}, "dilation", "at least 1"),
        ({"padding": -1}, "padding", "at least 0"),
        ({"pad_left": 1}, "padding", "either padding, or pad_left"),
        ({"input_layout": "NCHH"}, "input_layout", "unknown layout"),
        ({"filter_layout": "NHWC"}, "filter_layout", "each of O, I, H, W"),
        ({"output_layout": "GGNHWC"}, "output_layout", "unknown layout"),
        ({"epilogue": ["mish"]}, "epilogue[0].op", "'mish' is not supported"),
        ({"epilogue": ["relu", "clamp"]}, "epilogue[1]", "needs min, max or both"),
        ({"epilogue": [{"op": "clamp", "min": 2, "max": 1}]}, "epilogue[0]", "above its max"),
        ({"epilogue": [{"op": "clamp", "min": True}]}, "epilogue[0].min", "not true or false"),
        ({"epilogue": [{"op": "clamp", "maxx": 1}]}, "epilogue[0].maxx", "did you mean max?"),
        ({"epilogue": [{"op": "relu", "alpha": 1}]}, "epilogue[0]", "takes no alpha"),
        ({"epilogue": ["relu"] * 17}, "epilogue", "more than 16"),
        ({"epilogue": [3]}, "epilogue[0]", "must be an object"),
        ({"input_ops": ["leaky_relu"]}, "input_ops[0]", "needs alpha"),
        ({"filter_ops": [{"op": "scale", "value": 1e99}]}, "filter_ops[0]", "finite f32"),
        ({"dtype": "i8", "epilogue": [{"op": "clamp", "min": 0.5}]}, "epilogue[0]", "whole bounds"),
        ({"blocks": []}, "blocks", "at least 1"),
        ({"blocks": [{"in": [0]}]}, "blocks[0].out", "is required"),
        ({"blocks": [{"in": [], "out": [0]}]}, "blocks[0].in", "no channel"),
        ({"blocks": [{"in": [0], "out": [16]}]}, "blocks[0].out", "outside 0 to 15"),
        ({"blocks": [{"in": [1, 1], "out": [0]}]}, "blocks[0].in", "twice"),
        ({"blocks": [{"in": [0], "out": [0]}], "groups": 2}, "groups", "must be 1"),
        (
            {"blocks": [{"in": [0], "out": [0]}], "filter_ops": ["bias"]},
            "filter_ops[0]",
            "no channel",
        ),
        ({"name": "a\0"}, "name", "NUL"),
        ({"name": "\ud800"}, "name", "string"),
        ({"name": "a" * 501}, "name", "500"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_error_names_its_field(fields, field, cause):
    with pytest.raises(ProblemError) as raised:
        parse_problem(SMALL | fields)
    assert raised.value.field == field
    assert cause in raised.value.cause


def test_a_misspelt_field_is_the_cause_of_the_missing_one():
    with pytest.raises(ProblemError, match=r"^in_chanels: unknown field; did you mean in_channels"):
        parse_problem({"in_chanels": 1, "out_channels": 1})
    with pytest.raises(ProblemError, match="must be a JSON object, not list"):
        parse_problem([SMALL])
