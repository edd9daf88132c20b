"""Compiles an MLIR file with the service's winners, and tunes those that are missing first.

    python examples/build.py examples/layer.json layer.mlir layer.vmfb

The service is at TUNER_SERVER, and TUNER_TOKEN is its token.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from tuner_service import Client

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("problems", type=Path, help="a JSON list of the file's convolutions")
parser.add_argument("mlir")
parser.add_argument("output")
parser.add_argument("--target", help="such as gfx942; needed if the service has several")
parser.add_argument("--budget", type=float, default=60, help="seconds for each missing winner")
given = parser.parse_args()
problems = json.loads(given.problems.read_text())

with Client() as client, tempfile.TemporaryDirectory() as folder:
    found = client.lookup(problems, given.target, tune_missing=True, budget_s=given.budget)
    if found.batch:  # A build that must not wait would go on with the winners there are.
        for job in client.wait(found.batch).jobs:
            outcome = f"{job.result.speedup:.1f}x" if job.result else job.error or job.state
            print(f"{job.notation}: {outcome}", file=sys.stderr)
    flags = client.write_spec(folder, problems, found.target)
    subprocess.run(["iree-compile", given.mlir, "-o", given.output, *flags], check=True)
