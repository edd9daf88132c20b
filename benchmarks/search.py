"""Replay a recorded search space through a search strategy.

    python benchmarks/search.py FILE.csv --trials 100 --seeds 20 --json

The file has a column for each knob, then `time_ms`, and may have `status` (`ok` or a failure).
"""

import argparse
import csv
import json
import statistics
from pathlib import Path

from tuner_service.errors import InputError
from tuner_service.records import Knobs
from tuner_service.search import STRATEGIES, strategy_named
from tuner_service.search.strategy import usable

RESULT_COLUMNS = {"time_ms", "time_std_ms", "compile_ms", "status"}


def knob_value(text: str) -> int | str:
    try:
        return int(text)
    except ValueError:
        return text


def row_time(row: dict[str, str], place: str) -> float | None:
    if row.get("status", "ok").lower() != "ok" or not row["time_ms"]:
        return None
    try:
        return usable(float(row["time_ms"]))
    except ValueError:
        raise InputError(f"{place}: time_ms is {row['time_ms']!r}, not a number") from None


def read_recording(path: Path) -> tuple[list[Knobs], list[float | None]]:
    points, times = [], []
    with path.open(newline="", encoding="utf-8-sig") as file:
        lines = csv.reader(file)
        names = [name.strip() for name in next(lines, [])]
        if "time_ms" not in names:
            raise InputError("line 1: there is no time_ms column")
        knobs = [name for name in names if name not in RESULT_COLUMNS]
        for cells in filter(any, lines):
            place = f"line {lines.line_num}"
            if len(cells) != len(names):
                raise InputError(f"{place}: {len(cells)} cells for {len(names)} columns")
            row = dict(zip(names, map(str.strip, cells), strict=True))
            points.append({name: knob_value(row[name]) for name in knobs if row[name]})
            times.append(row_time(row, place))
    if not any(times):
        raise InputError("no row has a time")
    return points, times


def replay(
    name: str, points: list[Knobs], times: list[float | None], trials: int, seed: int
) -> list[int]:
    """The rows that a strategy tries. It learns a time only by asking for its row."""
    strategy = strategy_named(name)(points, seed=seed, ordered=False)
    visited: list[int] = []
    while len(visited) < trials and (row := strategy.ask()) is not None:
        strategy.tell(row, times[row])
        visited.append(row)
    return visited


def fraction_of_best(times: list[float | None], visited: list[int]) -> float:
    """0 if every trial failed."""
    found = [time for row in visited if (time := times[row])]
    return min(filter(None, times)) / min(found) if found else 0.0


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("file", type=Path)
    parser.add_argument("--trials", type=count, default=100, help="for each seed")
    parser.add_argument("--seeds", type=count, default=20, help="how many, from 0")
    parser.add_argument("--strategy", choices=STRATEGIES, default="surrogate")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    try:
        points, times = read_recording(args.file)
    except (InputError, OSError, UnicodeError, csv.Error) as error:
        parser.error(f"{args.file}: {error}")
    visited = [replay(args.strategy, points, times, args.trials, s) for s in range(args.seeds)]
    fractions = [fraction_of_best(times, rows) for rows in visited]
    mean = statistics.fmean(fractions)
    if args.json:
        print(json.dumps({"fraction_of_best": mean, "visited": visited}))
    else:
        print(
            f"{args.file.name}: fraction_of_best {mean:.3f}, worst seed {min(fractions):.3f}"
            f" ({args.strategy}, {args.trials} trials, {args.seeds} seeds;"
            " the target is 0.92 over all recordings at 100 trials)"
        )


if __name__ == "__main__":
    main()
