"""python -m tests.emulator ARCH [--count N] -- COMMAND..."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from . import environment, faults, gaps
from .devices import CARDS

parser = argparse.ArgumentParser(description="Runs a command with emulated GPUs attached.")
parser.add_argument("arch", choices=CARDS)
parser.add_argument("--count", type=int, default=1)
parser.add_argument("--log", help="a file that gets a JSON line for each launch or fault")
parser.add_argument("--counters", action="store_true", help="log PTX launches' memory counters")
parser.add_argument("command", nargs="+")
args = parser.parse_args()

with tempfile.TemporaryDirectory() as scratch:
    log = args.log or Path(scratch, "log")
    variables = environment(args.arch, args.count, log, counters=args.counters)
    status = subprocess.call(args.command, env=os.environ | variables)
    for fault in dict.fromkeys(faults(log)):
        print(f"kernel fault: {fault}", file=sys.stderr)
    sys.exit("\n".join(f"EMULATOR GAP: {gap}" for gap in gaps(log)) or status)
