import io
import os
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

import pytest

from tuner_service.backends import make_spec
from tuner_service.compiler.spec import best_entries
from tuner_service.problem.parse import parse_problem

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared" / "data"
SMALL = {"in_channels": 8, "out_channels": 16, "input_size": 10, "kernel_size": 3, "padding": 1}


def conv(**fields):
    return parse_problem(SMALL | fields)


def tuner(*arguments, check=True, **options):
    command = [sys.executable, "-m", "tuner_service", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300, **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert "nanobind: leaked" not in done.stderr, done.stderr
    if check:
        assert done.returncode == 0, done.stderr
    return done


def tuner_in_process(*arguments):
    """Saves `tuner`'s second of start-up, where a test needs only what the command prints."""
    from tuner_service.cli import main

    with (
        mock.patch.object(sys, "argv", ["tuner", *map(str, arguments)]),
        redirect_stdout(io.StringIO()) as stdout,
        redirect_stderr(io.StringIO()) as stderr,
        pytest.raises(SystemExit) as ended,
    ):
        main()
    assert not ended.value.code, stderr.getvalue()
    return subprocess.CompletedProcess(arguments, 0, stdout.getvalue(), stderr.getvalue())


def require(found, what):
    """CI installs everything, so a skip there would hide a broken install."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")
    return found


def spec_for(target, winners):
    return make_spec(target, best_entries(winners))
