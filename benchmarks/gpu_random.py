"""Random small problems on emulated GPUs: every job must end with flags that build a right kernel,
and none of the first 10 candidates may be wrong.

python benchmarks/gpu_random.py [--seeds 0:300] [--arch gfx942] [--output gpu_random.jsonl]

Each problem adds a line to the output, and a seed that is already there is not run again.
"""

import argparse
import json
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.backends.gpu.random_jobs import run_job
from tests.backends.gpu.random_problems import random_case
from tests.emulator import ARCHS


def seeds(text):
    return range(*map(int, text.split(":", 1))) if ":" in text else [int(text)]


def run(options):
    """The line of each chosen seed."""
    options.output.touch()
    done = {line["seed"]: line for line in map(json.loads, options.output.read_text().splitlines())}
    for seed in options.seeds:
        arch, kind, conv = random_case(seed)
        if arch not in (options.arch or ARCHS):
            continue
        if not (line := done.get(seed)):
            line = {"seed": seed, "arch": arch, "kind": kind, "problem": conv.to_json()}
            line |= run_job(arch, conv)
            with options.output.open("a") as output:
                print(json.dumps(line), file=output)
        print(f"{seed} {arch} {conv.notation}: {'MISS' if line['misses'] else 'right'}", flush=True)
        for words in (*line["misses"], *line.get("unbuilt", ())):
            print(f"  {words}", flush=True)
        yield line


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=seeds, default=range(300), metavar="FIRST:END")
    parser.add_argument("--arch", action="append", choices=ARCHS)
    parser.add_argument("--output", type=Path, default=Path("gpu_random.jsonl"))
    lines = list(run(parser.parse_args()))
    ended = [line for line in lines if "default" in line]
    right = sum(not line["misses"] for line in lines)
    failing = [line for line in ended if line["default"] != "ok"]
    print(
        f"{right} of {len(lines)} problems without a miss (target: all)\n"
        f"{sum(line['candidates'] for line in ended)} candidates: "
        f"{sum(len(line['unbuilt']) for line in ended)} did not build, "
        f"{sum(line['duplicates'] for line in ended)} were the same binary as another\n"
        f"IREE's default failed on {len(failing)}; "
        f"{sum(bool(line['fault']) for line in failing)} of those were foreseen, and "
        f"{sum(bool(line['fault']) for line in ended if line['default'] == 'ok')} wrongly"
    )
    sys.exit(right < len(lines) or not lines)


if __name__ == "__main__":
    main()
