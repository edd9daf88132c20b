"""What holds for every format: encodings, keys, limits, and damaged input."""

import gzip
import json
import random
import subprocess
import sys

import pytest
from onnx import parser

from tests.importers.support import cause, items, only, read
from tuner_service.importers import capacity, read_file

PROBLEM = {"batch": 2, "in_channels": 8, "out_channels": 12, "groups": 2, "stride": 2}
PROBLEM |= {"input_size": [14, 10], "kernel_size": 3, "padding": 1, "dtype": "f16"}
KEY = "cdf52691c72a5918552729273244ee9a"
TEXTS = {
    "json": json.dumps([PROBLEM], indent=1),
    "jsonl": json.dumps(PROBLEM),
    "miopen": "MIOpenDriver convfp16 -n 2 -c 8 -k 12 -g 2 \\\n-H 14 -W 10 -p 1 -q 1 -u 2 -v 2 -F 1",
    "ck": "ckProfiler grouped_conv_fwd 1 3 0 1 1 0 1 2 2 2 6 4 3 3 14 10 2 2 1 1 1 1 1 1",
    "hlo": "x = f16[2,8,14,10] parameter(0)\nw = f16[12,4,3,3] parameter(1)\n"
    "y = f16[2,12,7,5] convolution(x, w), window={size=3x3 stride=2x2 pad=1_0x1_0},\n"
    "  dim_labels=bf01_oi01->bf01, feature_group_count=2",
    "aten": "aten::conv2d '[[2,8,14,10],[12,4,3,3],[],[],[],[],[]]' '[c10::Half,c10::Half,,,,,]' "
    "'[[1120,140,10,1],[36,9,3,1],[],[],[],[],[]]' '[,,,[2,2],[1,1],[1,1],2]'",
    "csv": "n,c,k,g,h,w,kernel,pad,stride,dtype,type\n2,8,12,2,14,10,3x3,1,2,half,conv",
}
ONNX = parser.parse_model(
    '<ir_version: 9, opset_import: ["" : 19]> g (float16[2,8,14,10] x, float16[12,4,3,3] w) '
    '=> (float16[] y) { y = Conv<group=2, strides=[2,2], auto_pad="SAME_LOWER">(x, w) }'
).SerializeToString()


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
def test_one_key_from_every_format_however_it_is_saved(text):
    text = f"Modèle 3\n\n# a comment\n{text}\n\n"
    for encoding in "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252":
        for newline in "\n", "\r\n", "\r":
            assert only(text.replace("\n", newline).encode(encoding)).key == KEY


def test_the_same_key_from_onnx():
    assert only(ONNX).key == KEY


def test_a_joiner_is_dropped_only_where_it_joins_nothing():
    name = "\U0001f468\u200d\U0001f4bb"
    text = json.dumps(PROBLEM | {"name": name}, ensure_ascii=False)
    assert only(text.replace("12", "12\u200d")).name == name


def test_names_keep_their_accents():
    text = json.dumps(PROBLEM | {"name": "Straße"}, ensure_ascii=False)
    assert {only(text.encode(e)).name for e in ("utf-8", "cp1252", "utf-16")} == {"Straße"}


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
@pytest.mark.thorough(keep=3)
def test_damaged_text_gives_problems_or_errors_and_never_an_exception(text):
    rng = random.Random(0)
    pieces = [*"-0,;x\"'\\\n\r {}[]()#=_^`|", "", "9" * 30, "\u00b2", "\u0663", "\0", "-1", "\xa0"]
    for _ in range(400):
        damaged = text
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(damaged) + 1)
            damaged = damaged[:at] + rng.choice(pieces) + damaged[at + rng.choice([0, 1, 1, 9]) :]
        reading = read(damaged)
        assert reading.items or reading.errors


def test_a_damaged_model_gives_problems_or_errors_and_never_an_exception():
    rng = random.Random(0)
    for _ in range(400):
        damaged = bytearray(ONNX)
        damaged[rng.randrange(len(damaged))] = rng.choice([0, 1, 2, 127, 255])
        reading = read(bytes(damaged))
        assert reading.items or reading.errors


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"", "no convolution found"),
        (b"just words\n", "no convolution found"),
        (b"// x\nmodule @m {\n  func.func @main() {\n", "tuner tune MODEL.mlir"),
        (b"ML\xefR\x0d\x00", "tuner tune MODEL.mlir"),
        (gzip.compress(b"conv -n 1", mtime=0), "unpack it"),
        (b"PK\x03\x04\x14\x00", "save the sheet as CSV"),
        (bytes(range(256)), "neither text nor"),
    ],
    ids=range(7),
)
def test_other_files_are_named(data, expected):
    assert expected in cause(data)


def test_a_file_that_cannot_be_read(tmp_path):
    assert str(read_file(tmp_path).errors[0]) == f"{tmp_path}: is a directory"


def test_messages_hold_no_control_characters():
    assert "unknown flag --\\x1b]0\\x07" in cause("conv -n 1 --\x1b]0\x07 2")


def test_tensors_of_2_to_the_34_elements():
    (item,) = items("conv -n 1024 -c 256 -H 256 -W 256 -k 256 -y 1 -x 1")
    assert item.conv.operands[0].bytes == 4 * 2**34
    assert "the limit is 2^36" in cause("conv -n 8192 -c 256 -H 256 -W 256")


def test_an_oversized_file_is_refused_unread(tmp_path):
    with (tmp_path / "big").open("wb") as file:
        file.truncate(capacity.MAX_BYTES + 1)
    assert "over the limit" in read_file(tmp_path / "big").errors[0].cause


def test_limits(monkeypatch):
    monkeypatch.setattr(capacity, "MAX_PROBLEMS", 3)
    monkeypatch.setattr(capacity, "MAX_LISTED", 2)
    monkeypatch.setattr(capacity, "MAX_DOCUMENT", 100)
    monkeypatch.setattr("tuner_service.text.MAX_LINE", 100)
    assert len(items("conv -n 1\nconv -n 2\nconv -n 3\n" * 5)) == 3
    assert "more than 3 different" in cause("".join(f"conv -n {n}\n" for n in range(1, 9)))
    assert "the line is over 100" in cause("conv -n 1\n" + "x" * 200)
    assert "document is over 100" in cause(TEXTS["json"])
    errors = read("conv -n 0\n" * 7).errors
    assert [e.line for e in errors] == [1, 2, None]
    assert errors[-1].cause == "and 5 more bad lines"


def test_reading_text_loads_neither_onnx_nor_numpy():
    code = (
        "import sys, tuner_service.cli.problems, tuner_service.importers as i;"
        "assert i.read_text('conv -n 1').items; assert not {'onnx', 'numpy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("conv -n 1\n\n  \x1b[1mconv -n x\t# é\nconv -n 2", "conv -n x   # é"),
        ("n,c,k,size,kernel\n1,2,3,9,3\n1,2,x,9,3", "1,2,x,9,3"),
        ('[\n{"batch": 1\n"groups": 2}]', '"groups": 2}]'),
        ("\n\nconv -n 1 -t 1" + "0" * 9000, "conv -n 1 -t 1" + "0" * 486),
    ],
    ids=range(4),
)
def test_a_bad_line_comes_with_its_text(text, line):
    (error,) = read(text.encode("utf-16")).errors
    assert (error.line, error.text.split()) == (3, line.split())
