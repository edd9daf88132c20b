import subprocess

import numpy as np

from tests.compiler.running import machine
from tuner_service.backends import build, make_target
from tuner_service.compiler.invoke import tool
from tuner_service.records import DEFAULT

PADDING = """
func.func @main(%x: tensor<4xf32>) -> (tensor<9xf32>, tensor<20xi8>) {
  %table = arith.constant dense<"0x000102030405060708090A0B0C0D0E0F10111213"> : tensor<20xi8>
  %seven = arith.constant 7.0 : f32
  %all = flow.tensor.splat %seven : tensor<9xf32>
  %at = arith.constant 2 : index
  %y = flow.tensor.update %x, %all[%at] : tensor<4xf32> -> %all as tensor<9xf32>
  return %y, %table : tensor<9xf32>, tensor<20xi8>
}
"""


def test_fills_and_copies_are_repeated_as_dispatches_are(tmp_path):
    module = build(PADDING, make_target("cpu"), DEFAULT, repeat=5)
    (tmp_path / "module.vmfb").write_bytes(module.vmfb)
    command = [tool("iree-compile").parents[2] / "_runtime_libs" / "iree-dump-module"]
    command += ["--output=disassembly", tmp_path / "module.vmfb"]
    calls = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert [calls.count(f"command_buffer.{kind}_buffer(") for kind in ("fill", "copy")] == [5, 10]
    device = machine("local-sync")
    program = device.load(module.vmfb)
    program.bind([device.upload(np.arange(4), "f32")])
    padded, table = (device.download(view).tolist() for view in program.call())
    assert (padded, table) == ([7, 7, 0, 1, 2, 3, 7, 7, 7], list(range(20)))
