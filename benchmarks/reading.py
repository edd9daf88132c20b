"""Times `tuner problems` on a long MIOpen log and on one line, as a user would run it."""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PREFIX = "MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver"
OTHER = "MIOpen(HIP): Info2 [GetInvoker] Returning an invoker for problem 64x56x56x3x3x64xNCHWxFP16"


def commands(count: int, rng: random.Random) -> list[str]:
    found: set[str] = set()
    while len(found) < count:
        size, kernel = rng.choice([7, 14, 28, 56, 112]), rng.choice([1, 3, 5])
        found.add(
            f"convfp16 -n {rng.choice([1, 8, 32, 256])} -c {16 * rng.randint(1, 64)} "
            f"-H {size} -W {size} -k {16 * rng.randint(1, 64)} -y {kernel} -x {kernel} "
            f"-p {kernel // 2} -q {kernel // 2} -u 1 -v 1 -l 1 -j 1 -m conv -g 1 "
            f"-F {rng.choice([1, 2, 4])} -t 1"
        )
    return sorted(found)


def write_log(path: Path, lines: int, distinct: int, share: float) -> int:
    """Returns the number of commands. Each line has its own time, so no two are equal."""
    rng = random.Random(0)
    pool, written = commands(distinct, rng), 0
    with path.open("w") as log:
        for i in range(lines):
            is_command = rng.random() < share
            written += is_command
            text = f"{PREFIX} {rng.choice(pool)}" if is_command else OTHER
            log.write(f"[{i / 1000:12.3f}] [rank{i % 8}] {text}\n")
    return written


def run(source: str) -> tuple[float, float, float, int]:
    """Wall seconds, CPU seconds, peak megabytes, and the sum of the counts."""
    command = [sys.executable, "-m", "tuner_service", "problems", "--json", source]
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=output) as child:
            _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            sys.exit("tuner problems failed")
        output.seek(0)
        total = sum(entry["count"] for entry in json.load(output))
    megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return seconds, usage.ru_utime + usage.ru_stime, megabytes, total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=1_000_000)
    parser.add_argument("--distinct", type=int, default=2000, help="different problems in the log")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "miopen.log")
        for share in 1.0, 0.25:
            written = write_log(path, options.lines, options.distinct, share)
            seconds, cpu, megabytes, total = run(str(path))
            if total != written:
                sys.exit(f"the log has {written:,} commands, but {total:,} were counted")
            print(
                f"{options.lines:,} lines, {share:.0%} commands: {seconds:.2f} s "
                f"({cpu:.2f} s CPU), {megabytes:.0f} MB (target: under 10 s and 300 MB)"
            )
    line = f"{PREFIX} {commands(1, random.Random(0))[0]}"
    runs = [run(line) for _ in range(7)]
    seconds, cpu = (statistics.median(times[i] for times in runs) for i in (0, 1))
    print(f"one line: {seconds:.2f} s ({cpu:.2f} s CPU), median of 7 (target: under 0.7 s)")


if __name__ == "__main__":
    main()
