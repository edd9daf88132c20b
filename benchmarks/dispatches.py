"""Where a built model's time goes on the CPU, dispatch by dispatch, from IREE's own profiler."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import iree.runtime as rt

TOOLS = Path(rt.__file__).parents[1] / "_runtime_libs"


def events(module: Path, function: str, device: str, inputs: list[str], calls: int) -> list[dict]:
    with tempfile.TemporaryDirectory() as folder:
        recording = Path(folder) / "profile"
        run = [
            TOOLS / "iree-benchmark-module",
            *(f"--module={module}", f"--function={function}", f"--device={device}"),
            *(f"--input={each}" for each in inputs),
            f"--benchmark_min_time={calls}x",
            "--device_profiling_mode=host-execution,executable-metadata",
            f"--device_profiling_output={recording}",
        ]
        export = [TOOLS / "iree-profile", "export", "--format=ireeperf-jsonl", recording]
        for command in run, export:
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode:
                sys.exit(done.stderr)
    rows = map(json.loads, done.stdout.splitlines())
    return [row for row in rows if row["record_type"] == "host_execution_event"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("module", type=Path)
    parser.add_argument("inputs", nargs="+", help="such as 1x3x224x224xf32=1, or @x.npy")
    parser.add_argument("--function", default="main_graph")
    parser.add_argument("--device", default="local-sync")
    parser.add_argument("--calls", type=int, default=10)
    given = parser.parse_args()
    durations = defaultdict(list)
    for event in events(given.module, given.function, given.device, given.inputs, given.calls):
        # An `execute` holds the dispatches.
        if event["op"] != "execute":
            name = event["key"] or f"({event['op']} of {event['payload_length']} bytes)"
            durations[name].append(event["duration_ns"] / 1e6)
    counts = {name: len(each) // given.calls for name, each in durations.items()}
    # The fastest runs are the least disturbed.
    totals = Counter({n: sum(sorted(durations[n])[:count]) for n, count in counts.items() if count})
    print(f"{totals.total():9.3f} ms")
    for name, ms in totals.most_common():
        print(f"{ms:9.3f} ms {ms / totals.total():6.1%} {counts[name]:4} x {name}")


if __name__ == "__main__":
    main()
