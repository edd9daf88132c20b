import pytest

from tests.importers.support import cause, only


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("I! CuDNN (v8902) function cudnnConvolutionForward() called:\ni! dimA: [1,3]", "cuDNN"),
        ("onednn_verbose,primitive,exec,cpu,convolution,jit:avx2,,,,mb1_ic3oc8_ih9,0.1", "oneDNN"),
        ('mb32ic64ih56oc64oh56kh3ph1n"res2a"', "benchdnn"),
        ("cutlass_profiler --operation=Conv2d --n=8 --h=56 --w=56 --c=64 --k=64", "CUTLASS"),
        ("conv_kind,n,h,w,c,k,r,s,Activation\nfprop,1,8,8,4,4,3,3,f16:nhwc", "CUTLASS"),
        ("64-56-56-3x3-64-56-56-16-1x1-1x1-1x1-0-NCHW-FP32-F=ConvBinWinograd:0.1", "MIOpen data"),
        ("[03/01/2026] [V] [TRT] Fastest Tactic: 0x1 Time: 0.01", "TensorRT"),
        ('{"input": ["llvm", "conv2d_nchw.x86", [["TENSOR", [1, 3, 9, 9], "float32"]]]}', "TVM"),
        ('{\n"traceEvents": [\n{"name": "aten::conv2d"}]}', "PyTorch's profiler"),
        ("Net(\n  (a): Conv2d(3, 64, kernel_size=(7, 7), stride=(2, 2))\n)", "PyTorch module"),
        (" Layer (type)     Output Shape    Param #\n conv2d (Conv2D) (None, 9, 9, 8) 9", "Keras"),
        ('layer {\n  type: "Convolution"\n}', "Caffe"),
        ("[net]\nwidth=416\n\n[convolutional]\nfilters=32", "Darknet"),
        (b"\x1c\0\0\0TFL3\x14\0", "TensorFlow Lite"),
        (b"PK\x03\x04" + bytes(26) + b"model/data.pkl", "PyTorch file"),
        (b"PK\x03\x04" + bytes(26) + b"mimetypeapplication/vnd.oasis", "OpenDocument"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", ".xls"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_another_tool_is_named(source, name):
    assert name in cause(source)


def test_a_log_of_ours_may_quote_another_tool():
    line = "rocblas-bench -f gemm -m 64\nMIOpenDriver conv -F 1"
    assert only(line).batch == 100
    assert "batch: must be" in cause(f"{line} -n 0")
