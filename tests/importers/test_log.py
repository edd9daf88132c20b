"""Logs as they reach people: summed up, wrapped, mixed with other operations and with results."""

import textwrap

import pytest

from tests.importers.support import cause, has, items, only, read

FLAGS = "-n 12 -c 160 -H 104 -W 152 -k 320 -y 3 -x 3 -p 1 -q 1 -u 2 -v 2 -l 1 -j 1"
LAYOUTS = "--in_layout NHWC --fil_layout NHWC --out_layout NHWC"
A = f"./bin/MIOpenDriver convfp16 {FLAGS} {LAYOUTS} -m conv -t 1 -F 2 -g 10"
B = "MIOpenDriver conv -n 1 -c 8 -k 8 -F 1"
CK = "ckProfiler grouped_conv_fwd 1 3 0 1 1 0 1 2 2 128 256 192 3 3 114 110 2 2 1 1 1 1 1 1"
LOGGED = "MIOpen(HIP): Command [LogCmdConvolution] "
HLO = (
    "f32[1,4,8] convolution(f32[1,2,10] x, f32[4,2,3] w), window={size=3}, dim_labels=bf0_oi0->bf0"
)


def counts(text):
    return [item.count for item in items(text)]


@pytest.mark.parametrize(
    "text",
    [
        f"    480 {LOGGED}{A}\n      3 {LOGGED}{B}",
        f" 480 {A}\n   3 {B}",
        f"480 {A}\n3 {B}",
        f"480\t{A}\n3\t{B}",
        f"    470 {A}\n     77 loss 0.5\n      3 {B}\n     10 {A}",
        f"\nCount Name\n----- ----\n  480 {A}\n    3 {B}\n",
        f"Count Name Group\n----- ---- -----\n  480 {A} {{{A}, {A[:40]}...}}\n    3 {B} {{{B}}}",
        f'#TYPE GroupInfo\n"Name","Count"\n"{LOGGED}{A}","480"\n"{B}","3"',
        f"count,command\n480,{A}\n3,{B}",
        f"480,{A}\n3,{B}",
        f"    480 {HLO}\n      3 {CK}",
        "  480 " + "\n      ".join(textwrap.wrap(A, 50, break_on_hyphens=False)) + f"\n    3 {B}",
    ],
    ids=range(12),
)
def test_counts(text):
    assert counts(text) == [480, 3]


@pytest.mark.parametrize(
    "form", ["{:6}\t{}", "{:5}  {}", "{}:{}", "{} {}", "{}. {}", "{} Mar 10:00 {}", "17000000{} {}"]
)
def test_line_numbers_and_times_are_no_counts(form):
    assert counts(f"{form.format(11, A)}\n{form.format(12, B)}") == [1, 1]


def test_numbers_that_could_be_either_are_pointed_out():
    assert "read as line numbers" in read(f"3 {A}\n7 {B}").warnings[0].cause
    assert "read as counts" in read(f"7 {A}\n3 {B}").warnings[0].cause
    assert read(f"Count Name\n----- ----\n    3 {A}\n    7 {B}").warnings == []


@pytest.mark.parametrize("end", ["...", "\u2026", "... {MIOpenDriver conv -n 1..."])
def test_a_name_that_powershell_cut_short(end):
    assert "cut short" in cause(f"Count Name\n----- ----\n  480 {A[:41]}{end}")


@pytest.mark.parametrize("line", [A, LOGGED + A, f"iree-boo-driver --verbose {A[19:]}", CK])
def test_wrapped_between_words(line):
    for width in range(30, len(line)):
        wrapped = "\n".join(textwrap.wrap(line, width, break_on_hyphens=False))
        assert items(f"{wrapped}\nloss 3\n{wrapped}") == items(f"{line}\n{line}"), wrapped


@pytest.mark.parametrize("trim", [str, str.rstrip])
@pytest.mark.parametrize("width", [80, 120])
def test_wrapped_anywhere(width, trim):
    for indent in range(width):
        line = f"{'x' * indent}: {LOGGED}{A}"
        wrapped = "\n".join(trim(line[i : i + width]) for i in range(0, len(line), width))
        assert items(f"{wrapped}\n{B}") == items(f"{A}\n{B}"), wrapped


@pytest.mark.parametrize("output", ["2", "PASSED", "12.5", "- 3 things", "Use -t 1 to time it"])
def test_output_after_a_command_is_not_its_rest(output):
    assert only(f"{B}\n{output}") == only(B)


def test_flags_of_another_command_are_not_its_rest():
    reading = read(f"{B}\n-n 2 -c 4 -k 4")
    assert ([item.conv for item in reading.items], reading.errors[0].line) == ([only(B)], 2)


def test_a_logged_line_that_is_cut_short_is_pointed_out():
    assert "cut short" in read(f"{LOGGED}{A[:60]}").warnings[0].cause


@pytest.mark.parametrize("mark", [" \\", " ^", " `"])
@pytest.mark.parametrize("line", [f"X=1 MIOpenDriver conv {FLAGS}", f"$DRIVER conv {FLAGS}", CK])
def test_a_continuation_after_any_word(line, mark):
    words = line.split()
    for at in range(1, len(words)):
        text = f"{' '.join(words[:at])}{mark}\n{' '.join(words[at:])}"
        assert items(text) == items(line), text


def test_lines_behind_a_second_prompt_or_a_quotation():
    assert only("$ MIOpenDriver \\\n> conv -n 1 \\\n> -c 8 -k 8 -F 1 \\\n> conv.log") == only(B)
    assert only("> MIOpenDriver conv -n 1 -c\n> 8 -k 8\n> -F 1") == only(B)


def test_a_continuation_left_over():
    assert counts(f"{A} \\\n{B} \\\nconv -n 1 -c 8 -k 8 \\") == [1, 2]


def test_other_operations_get_one_note():
    others = [
        "MIOpen(HIP): Command [LogCmdBNorm] ./bin/MIOpenDriver bnormfp16 -n 2 -c 24 -H 20 -m 1",
        "bnormfp16 -n 4 -c 24 -H 20 -W 20 -m 1",
        "./bin/MIOpenDriver poolfp16 -M 0 --input 1x64x9x9,5184x81x9x1 -y 3 -x 3",
        "MIOpenDriver CBAInfer -F 4 -n 1 -c 8 -H 4",
        "ckProfiler gemm 1 1 1 1 0 1 64 64 64",
        "--device 0 --iter 2 matmul -M 16 -N 32 -K 64",
        """aten::mm "[[3, 4], [4, 3]]" "['float', 'float']" "[[4, 1], [3, 1]]" "['', '']\"""",
    ]
    reading = read("\n".join([B, *others, B]))
    assert (reading.errors, [item.count for item in reading.items]) == ([], [2])
    assert list(map(str, reading.warnings)) == [
        "<text>:2: skipped the lines of other operations: bnormfp16 (2), poolfp16 (1), "
        "CBAInfer (1), gemm (1), matmul (1), aten::mm (1)"
    ]


@pytest.mark.parametrize("operation", ["cnvfp16", "covn", "convfp8", "Conv"])
def test_a_misspelt_convolution_is_no_other_operation(operation):
    (error,) = read(f"{B}\nMIOpenDriver {operation} -n 1").errors
    assert operation in error.cause


@pytest.mark.parametrize("line", [A, f"conv {FLAGS} --bf16", CK])
@pytest.mark.parametrize(
    "results",
    [
        "    -12.50 (-20.1%)",
        "\t0.53\t112.4",
        " 0.53 ms",
        " 53us",
        " (12.3 us)",
        ",0.53",
        ": 12 ms",
        " -> 1.5 ms",
        " time: 0.3 ms, 14 TFLOPS",
    ],
)
def test_results_after_a_command(line, results):
    assert only(line + results) == only(line)


def test_a_wide_gap_ends_a_command_only_after_its_flags():
    assert only(f"{B}    125   PASSED") == only(B.replace(" ", "   ")) == only(B)
    assert "stray word '7'" in cause(f"{B}    7 -g 2")
    assert "stray word '024'" in cause(f"{B} -k 1 024")


@pytest.mark.parametrize(
    "start", ["", "--iter 5 ", "--device 0 -i 5 --dump ", "bin/fusilli_benchmark_driver --iter 9 "]
)
def test_fusilli(start):
    has(only(f"{start}conv -F 4 --fp16 {FLAGS}"), dtype="f16", direction="wgrad")
    has(only(f"{start}conv --bf16 --mode 2 {FLAGS}"), dtype="bf16", direction="dgrad")
    has(only(f"{start}conv -F 1 --bias {FLAGS}"), dtype="f32", epilogue=["bias"])
    has(only(f"{start}conv -F 1 {FLAGS} -b"), epilogue=["bias"])
    assert "exclude each other" in cause(f"{start}conv -F 1 --fp16 --bf16")


def test_an_instruction_without_shapes_needs_a_twin_that_has_them():
    named = HLO.replace("f32[1,2,10] ", "").replace("f32[4,2,3] ", "")
    assert counts(f"{named}\n{HLO}\n{named}") == [1]
    (error,) = read(f"{HLO}\n{named.replace('size=3', 'size=5')}").errors
    assert (error.line, "shapes are missing" in error.cause) == (2, True)
