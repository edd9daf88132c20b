"""python -m tests.emulator ARCH [--count N] [--log FILE] -- COMMAND..."""

import argparse
import os

from tests.emulator import environment

parser = argparse.ArgumentParser(description="Runs a command with emulated GPUs attached.")
parser.add_argument("arch")
parser.add_argument("--count", type=int, default=1)
parser.add_argument("--log", help="a file that gets a JSON line for each launch or fault")
parser.add_argument("command", nargs="+")
args = parser.parse_args()
variables = environment(args.arch, args.count, args.log)
os.execvpe(args.command[0], args.command, os.environ | variables)
