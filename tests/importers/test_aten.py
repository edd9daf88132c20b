import shlex

import pytest

from tests.importers.support import cause, has, items, only, read

X, W, Y = [2, 4, 20, 18], [12, 2, 5, 3], [2, 12, 10, 9]
COMMAND = "convfp16 -n 2 -c 4 -H 20 -W 18 -k 12 -y 5 -x 3 -p 2 -q 1 -u 2 -v 2 -g 2"
LAST = " -I NHWC -f NHWC -O NHWC"


def tensor(sizes, last=False):
    strides, step = [0] * len(sizes), 1
    axes = list(range(len(sizes)))
    for axis in reversed([0, *axes[2:], 1] if last else axes):
        strides[axis], step = step, step * sizes[axis]
    return sizes, "c10::Half", strides, ""


def words(name, *arguments):
    """A tuple is a tensor, None one that is left out, and the rest are values."""
    rows = [
        a if isinstance(a, tuple) else ([], "Scalar", [], "" if a is None else str(a))
        for a in arguments
    ]
    return [f"aten::{name}", *(str(list(column)) for column in zip(*rows, strict=True))]


def line(*arguments):
    return shlex.join(words(*arguments))


def forward(x, w, bias=None, name="conv2d"):
    return name, x, w, bias, [2, 2], [2, 1], [1], 2


@pytest.mark.parametrize(
    "write",
    [
        shlex.join,
        "\t".join,
        lambda parts: f"iree-boo-driver {parts[0]} " + " ".join(f'"{p}"' for p in parts[1:]),
        lambda parts: f">>> {shlex.join(parts)} --iter 10",
        lambda parts: 'arguments,min\n"{}",3.5'.format(shlex.join(parts).replace('"', '""')),
    ],
)
def test_ways_to_quote_it(write):
    assert only(write(words(*forward(tensor(X), tensor(W))))) == only(COMMAND)


def test_layouts_follow_the_strides():
    assert only(line(*forward(tensor(X, True), tensor(W, True)))) == only(COMMAND + LAST)
    mixed = only(line(*forward(tensor(X), tensor(W, True))))
    has(mixed, input_layout="NCHW", filter_layout="OHWI", output_layout="NHWC")
    pointwise = only(line(*forward(tensor(X, True), tensor([12, 2, 1, 1]))))
    has(pointwise, filter_layout="OHWI")


def test_a_bias_and_an_input_without_a_batch():
    found = only(line(*forward(tensor(X[1:]), tensor(W), tensor([12]))))
    has(found, batch=1, epilogue=["bias"], input_layout="NCHW")


def test_each_operation_has_its_own_order():
    x, w, expected = tensor(X), tensor(W), only(COMMAND)
    assert only(line("convolution", x, w, None, [2, 2], [2, 1], [1, 1], False, [0], 2)) == expected
    assert only(line("cudnn_convolution", x, w, [2, 1], [2, 2], [1, 1], 2, True)) == expected
    assert only(line("miopen_convolution", x, w, None, [2, 1], [2, 2], [1, 1], 2)) == expected
    undone = only(line("conv_transpose2d", tensor(Y), w, None, [2, 2], [2, 1], [1, 1], 2, [1, 1]))
    assert undone == only(f"{COMMAND} -F 2")


def test_backward():
    def backward(*mask):
        tensors = (tensor(sizes, True) for sizes in (Y, X, W))
        return line("convolution_backward", *tensors, [0], [2], [2, 1], [1], False, [0], 2, [*mask])

    assert items(backward(True, True, False)) == items(f"{COMMAND}{LAST} -F 6")
    assert only(backward(False, True, True)).direction == "wgrad"
    assert "bias gradient" in read(backward(False, True, True)).warnings[0].cause
    assert "neither dgrad nor wgrad" in cause(backward(False, False, True))


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("c10::Half", "double", "type double is not supported"),
        ("[2, 4, 20", "[2, 6, 20", "the input has 6 channels"),
        ("[2, 1]", "", "padding: its value is missing"),
        ("[2, 1]", "same", "expected whole numbers"),
        ("conv2d", "convolution", "each with 9 entries"),
        ("conv2d", "slow_conv_dilated2d", "slow_conv_dilated2d is not supported"),
        ("[12, 2, 5, 3]", "[12, 2, 5]", "sizes and strides differ"),
    ],
)
def test_bad_lines(old, new, expected):
    assert expected in cause(line(*forward(tensor(X), tensor(W))).replace(old, new))
