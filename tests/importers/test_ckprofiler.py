import pytest

from tests.importers.support import cause, has, items, only, read

SHAPE = "2  4 8 6 5  3 1  14 10  2 1  1 1  1 0  0 0"


def line(operation="fwd", dtype=1, layout=1, end=""):
    index = "0" if operation == "fwd" else ""
    return f"ckProfiler grouped_conv_{operation} {dtype} {layout} {index} 1 1 0 1 {SHAPE} {end}"


def test_k_comes_before_c_and_both_are_per_group():
    found = only(line())
    has(found, groups=4, batch=8, out_channels=24, in_channels=20, kernel_size=[3, 1])
    has(found, input_size=[14, 10], stride=[2, 1], pad_left=[1, 0], pad_right=[0, 0])


@pytest.mark.parametrize(
    "text",
    [
        f"./bin/ckProfiler grouped_conv_fwd 1 1 1 1 0 1 {SHAPE}",
        f"ckProfiler grouped_conv_fwd_tile 1 1 0 1 1 0 1 {SHAPE} --instance 3 2>&1",
        f"grouped_conv_fwd 1 1 0 1 1 0 1 {SHAPE} 2> log",
    ],
)
def test_other_forms(text):
    assert only(text) == only(line())


@pytest.mark.parametrize(
    ("code", "layout", "filter_layout"),
    [(0, "GNHWC", "OHWI"), (1, "NHWC", "OHWI"), (2, "NCHW", "OHWI"), (3, "NCHW", "OIHW")],
)
def test_layouts(code, layout, filter_layout):
    for text in line("fwd", 1, code), line("bwd_data", 1, code), line("bwd_weight", 1, code + 1, 1):
        has(only(text), input_layout=layout, filter_layout=filter_layout, output_layout=layout)


def test_types():
    has(only(line("fwd", 3)), dtype="i8", output_dtype="i8")
    has(only(line("bwd_data", 2)), direction="dgrad", dtype="bf16", output_dtype="bf16")
    has(only(line("bwd_weight", 2, 0, 1)), output_dtype="f32", input_layout="GNCHW")
    has(only(line("bwd_weight", 5, 0, 1)), dtype="bf16", output_dtype="bf16")


@pytest.mark.parametrize(
    ("word", "split_k"), [(4, 4), (1, 1), (0, None), (-1, None), ("all", None)]
)
def test_split_k(word, split_k):
    assert items(line("bwd_weight", end=word))[0].split_k == split_k


def test_splits_that_disagree_leave_it_open():
    (item,) = items("\n".join(line("bwd_weight", end=split) for split in (2, 4, 2)))
    assert (item.count, item.split_k) == (3, None)


def test_a_dgrad_is_never_split():
    reading = read(line("bwd_data", end=4))
    assert reading.items[0].split_k is None
    assert "split_k 4" in reading.warnings[0].cause


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (line("fwd", 4), "fp8"),
        (line("fwd", 8), "tf32"),
        (line("bwd_data", 3), "tf32"),
        (line("bwd_weight", 3, end=1), "fp8"),
        (line("fwd", 99), "unknown data type 99"),
        (line("fwd", 1, -1), "unknown layout -1"),
        (line("bwd_weight"), "has 23 numbers"),
        (line("fwd", "$TYPE"), "argument 1 must be a whole number"),
        (line("fwd_bias_clamp"), "unsupported operation 'grouped_conv_fwd_bias_clamp'"),
        ("ckProfiler gemm 1 1 1 1 0 1 64 64 64", "unsupported operation 'gemm'"),
    ],
)
def test_bad_lines(text, expected):
    assert expected in cause(text)
