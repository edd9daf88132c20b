import random

import pytest

from tests.importers.support import cause, has, items, only, read
from tests.support import conv
from tuner_service.importers import miopen_command

FLAGS = "-n 2 -c 8 -H 14 -W 10 -k 16 -y 3 -x 1 -p 1 -q 0 -u 2 -v 1"
LINE = f"MIOpenDriver convfp16 {FLAGS} -F 1"
LOGGED = "MIOpen(HIP): Command [LogCmdConvolution] ./bin/"


def directions(text):
    return [item.conv.direction for item in items(text)]


def test_flags():
    has(
        only(LINE),
        dtype="f16",
        batch=2,
        in_channels=8,
        out_channels=16,
        input_size=[14, 10],
        kernel_size=[3, 1],
        pad_left=[1, 0],
        stride=[2, 1],
        output_size=[7, 10],
    )


def test_defaults_and_the_last_of_a_repeated_flag():
    found = only("MIOpenDriver conv -F 1 -k 5 --out_channels 7")
    has(found, batch=100, in_channels=3, out_channels=7, input_size=[32, 32], kernel_size=[3, 3])


@pytest.mark.parametrize(
    "text",
    [
        LOGGED + LINE,
        f"[12:00:01] [rank3] {LOGGED}{LINE} -t 1",
        f"root@box:/opt# A=1 ./{LINE} 2>&1 | tee -a log",
        f"{LINE} > out.txt",
        f"{LINE}>out.txt",
        f"{LINE} 2>/dev/null",
        f"{LINE}  # not MIOpenDriver conv -n 64",
        f"{LINE}.",
        f"Building MIOpenDriver now\n{LINE}\nMIOpenDriver took 5 s",
        f"Run `{LINE}` to see it",
        f'bash -c "{LINE}" -x',
        f"\x1b[32m{LINE}\x1b[0m",
        f" 40%|####  |\r{LINE}\n 50%",
        f'"C:\\Program Files\\MIOpenDriver.exe" convfp16 {FLAGS} -F 1',
        f"iree-boo-driver --backend iree --verify-numerics convfp16 {FLAGS} --numerics-verbose",
        f"$DRIVER convfp16 {FLAGS} -F 1",
        f"convfp16 {FLAGS}",
        f"{LINE} -i 10 -V 0 -S -1 --gpubuffer_check 2 --pad_val 0 --in_d 0 -# 0",
        LINE.replace("-n 2", "--batchsize=2"),
        LINE.replace("-", "\u2013").replace(" ", "\xa0"),
        LINE.replace(" -k", " \\\n    -k").replace(" -p", " \\ \r\n\t-p"),
        LINE.replace(" -k", " ^\r\n -k"),
        f'{{"epochs": 3}}\n{LOGGED}{LINE}',
        f"{LINE}\nstats: name, n, c, ho, wo, x, y, k, flopCnt\nstats: a, 2, 8, 7, 10, 1, 3, 16, 9",
    ],
)
def test_ways_to_write_one_command(text):
    assert only(text) == only(LINE)


def test_directions():
    assert directions(f"MIOpenDriver conv {FLAGS}") == ["fwd", "dgrad", "wgrad"]
    assert directions(f"MIOpenDriver conv {FLAGS} -F 6") == ["dgrad", "wgrad"]
    assert directions(f"miopenConvolutionBackwardData: MIOpenDriver conv {FLAGS}") == ["dgrad"]
    assert directions(f"miopenConvolutionBackwardWeights: MIOpenDriver conv {FLAGS}") == ["wgrad"]
    assert directions(f"{LINE} && {LINE} -F 4; {LINE} -F 2") == ["fwd", "wgrad", "dgrad"]


def test_three_axes_by_short_flags():
    found = only(f"{LINE} -_ 3 '-!' 9 -@ 2 -\\$ 1 -# 3 -^ 2 -I NDHWC -f NDHWC -O NCDHW")
    has(found, input_size=[9, 14, 10], kernel_size=[2, 3, 1], pad_left=[1, 1, 0], stride=[3, 2, 1])
    has(found, dilation=[2, 1, 1], filter_layout="ODHWI", output_layout="NCDHW")


def test_turbine_takes_the_rank_from_the_layout():
    has(only(f"conv {FLAGS} --in_layout NHC"), input_size=[14], input_layout="NWC")


def test_transposed():
    found = only(f"{LINE} -m trans -Y 1 -I NHWC")
    has(found, direction="dgrad", in_channels=16, out_channels=8, input_size=[28, 10])
    has(found, output_size=[14, 10], output_layout="NHWC", input_layout="NCHW")
    assert directions(f"{LINE} -m trans -F 6") == ["fwd", "wgrad"]


def test_only_a_logged_grouped_transposed_line_is_warned_about():
    assert read(f"{LINE} -m trans -g 2").warnings == []
    (warning,) = read(f"{LOGGED}{LINE} -m trans -g 2\n" * 3).warnings
    assert "-k per group" in warning.cause


def test_pad_modes():
    has(only(f"{LINE} -z valid"), pad_left=[0, 0])
    has(only(f"{LINE} -z same -x 4"), pad_left=[0, 1], pad_right=[0, 1])
    dilated = read(f"{LINE} -z valid -l 2")
    has(dilated.items[0].conv, pad_left=[1, 0])
    assert "ignores -z valid" in dilated.warnings[0].cause


def test_bias_is_fused_going_forward_and_named_going_back():
    reading = read(f"{LINE} -b 1 -F 5")
    assert [item.conv.to_json().get("epilogue") for item in reading.items] == [["bias"], None]
    assert "bias gradient" in reading.warnings[0].cause


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (LINE.replace("-c", "c"), "stray word 'c'"),
        (f"convfp16 {FLAGS[1:]}", "stray word 'n'"),
        (f"{LINE} --batchsiz 8", "did you mean --batchsize?"),
        (f"{LINE} -n", "-n has no value"),
        (f"{LINE} -n 1.5", "-n (--batchsize) needs a whole number"),
        (f"{LINE} -n -4", "batch: must be at least 1"),
        (f"{LINE} -u 0 -z same", "stride: must be at least 1"),
        (f"{LINE} -g 3", "groups: 3 does not divide"),
        (f"{LINE} -F 8", "-F must be 0 to 7"),
        (f"convfp16 {FLAGS} -F 7", "bias gradient"),
        (f"{LINE} -m fft", "--mode fft"),
        (f"{LINE} -r 1", "--pad_val 1"),
        (f"{LINE} --in_cast_type fp8", "fp8"),
        (f"{LINE} -I NCHWc4", "NCHWc4"),
        (f"{LINE} -_ 2 -I NDHWC", "NDHWC"),
        (f"{LINE} -m trans -q 9", "empty output"),
        (f"{LINE} -m trans -Y 5", "output_size"),
        (LINE.replace("fp16", "fp8"), "unsupported type 'convfp8'"),
        ("MIOpenDriver bnormfp16 -n 1", "unsupported operation 'bnormfp16'"),
        (f"cnvfp16 {FLAGS}", "no known command"),
        (f"{LINE};" * 101, "more than 100 commands"),
        ("-u 2 -v 2", "final backslash"),
        (LINE + " -t 1" * 2000, "over 8,192 characters"),
    ],
    ids=lambda text: text[-40:],
)
def test_bad_commands(text, expected):
    assert expected in cause(text)


def test_a_log_counts_repeats_and_places_every_bad_line():
    bad = f"{LINE} -n x"
    lines = ["epoch 1", LINE, bad, "", f"# {LINE}", f"{LINE} \\", " -F 2", bad, LOGGED + LINE]
    reading = read("\n".join(lines), origin="a.log")
    assert [(i.conv.direction, i.count) for i in reading.items] == [("fwd", 2), ("dgrad", 1)]
    assert [str(error).split(": ")[0] for error in reading.errors] == ["a.log:3", "a.log:8"]


def test_a_stray_line_in_a_typed_list_is_pointed_out():
    (warning,) = read(f"{LINE}\nwhat is this\n{LINE}").warnings
    assert (warning.line, warning.cause) == (2, "skipped: this line holds no command")
    assert read(f"{LOGGED}{LINE}\nloss 0.3\n{LOGGED}{LINE}").warnings == []


def test_printed_commands_read_back_to_the_same_key():
    rng = random.Random(0)
    for _ in range(150):
        axes = rng.choice(["HW", "DHW"])
        direction = rng.choice(["fwd", "dgrad", "wgrad"])
        ranges = {"input_size": (9, 14), "kernel_size": (1, 4), "stride": (1, 3)}
        ranges |= {"dilation": (1, 2), "padding": (0, 3)}
        problem = conv(
            direction=direction,
            dtype=rng.choice(["f32", "f16", "bf16", "i8"]),
            groups=rng.choice([1, 2, 8]),
            input_layout=rng.choice([f"NC{axes}", f"N{axes}C", f"N{axes}GC"]),
            filter_layout=rng.choice([f"OI{axes}", f"O{axes}I"]),
            epilogue=rng.choice([[], ["bias"]]) if direction != "wgrad" else [],
            **{name: [rng.randint(*ends) for _ in axes] for name, ends in ranges.items()},
        )
        assert only(miopen_command(problem)).key == problem.key


@pytest.mark.parametrize(
    "fields",
    [
        {"input_size": [10]},
        {"padding": None, "pad_right": 1},
        {"epilogue": ["relu"]},
        {"epilogue": ["bias"], "direction": "wgrad"},
        {"input_ops": ["relu"]},
        {"output_dtype": "f16"},
        {"filter_layout": "HWIO"},
        {"groups": 2, "input_layout": "GNHWC"},
        {"blocks": [{"in": [0], "out": [1]}]},
    ],
)
def test_what_no_command_expresses(fields):
    assert miopen_command(conv(**fields)) is None
