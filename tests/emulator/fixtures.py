import shutil
import sys

import pytest

from tests.support import require

from . import environment, gaps


@pytest.fixture
def emulated(monkeypatch, tmp_path_factory):
    """`emulated(arch, count=1, **options)` attaches devices for child processes.

    It returns the log. The test fails if the emulator met something that it does not know.
    """
    require(sys.platform == "linux" and shutil.which("cc"), "a C compiler for Linux")
    logs = []

    def attach(arch, count=1, **options):
        logs.append(tmp_path_factory.mktemp("emulator") / "log.jsonl")
        for name, value in environment(arch, count, logs[-1], **options).items():
            monkeypatch.setenv(name, value)
        return logs[-1]

    yield attach
    if found := [gap for log in logs for gap in gaps(log)]:
        pytest.fail("\n".join(["The emulator is at fault, not the kernel:", *found]), pytrace=False)
