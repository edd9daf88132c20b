import os
import subprocess
import sys
from pathlib import Path

import pytest

from tuner_service.problem.parse import parse_problem

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared" / "data"
SMALL = {"in_channels": 8, "out_channels": 16, "input_size": 10, "kernel_size": 3, "padding": 1}


def conv(**fields):
    return parse_problem(SMALL | fields)


def tuner(*arguments, check=True, **options):
    command = [sys.executable, "-m", "tuner_service", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert "nanobind: leaked" not in done.stderr, done.stderr
    if check:
        assert done.returncode == 0, done.stderr
    return done


def require(found, what):
    """CI installs everything, so a skip there would hide a broken install."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")
    return found
