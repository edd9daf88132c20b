import re

from tuner_service.compiler.transients import keep_transients

ON, MEMORY = "on(#hal.device.affinity<@device>)", "!stream.resource<transient>"
TWO_BUFFERS = f"""
util.global private @device : !hal.device
util.func public @net(%given: !stream.timepoint) -> !stream.timepoint {{
  %c64 = arith.constant 64 : index
  %a, %has_a = stream.resource.alloca uninitialized {ON} : {MEMORY}{{%c64}} => !stream.timepoint
  %b, %has_b = stream.resource.alloca uninitialized {ON} : {MEMORY}{{%c64}} => !stream.timepoint
  %both = stream.timepoint.join max(%has_a, %has_b) => !stream.timepoint
  %ran = stream.cmd.execute {ON} await(%both) =>
      with(%a as %x: {MEMORY}{{%c64}}, %b as %y: {MEMORY}{{%c64}}) {{}} => !stream.timepoint
  %open = stream.timepoint.join max(%ran, %given) => !stream.timepoint
  %freed = stream.resource.dealloca {ON} await(%open) => %a : {MEMORY}{{%c64}} => !stream.timepoint
  %own = stream.timepoint.join max(%ran, %freed) => !stream.timepoint
  %end = stream.resource.dealloca {ON} await(%own) => %b : {MEMORY}{{%c64}} => !stream.timepoint
  util.return %end : !stream.timepoint
}}"""


def test_a_buffer_is_kept_unless_its_fence_could_grow(tmp_path):
    (path := tmp_path / "half.mlir").write_text(TWO_BUFFERS)
    keep_transients(path)
    assert re.findall(r"util\.func private @__transients_(\d+)", path.read_text()) == ["1"]
    assert path.read_text().count("stream.resource.dealloca") == 1
