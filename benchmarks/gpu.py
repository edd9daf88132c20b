"""A kit for a scarce card: `build` makes it here, and `table` turns its results into the docs'."""

import argparse
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from statistics import geometric_mean

from gpu_layers import LAYERS

from tuner_service.backends import make_target
from tuner_service.errors import TunerError
from tuner_service.importers import read_file
from tuner_service.problem.parse import parse_problem
from tuner_service.tuning.bundle import pack
from tuner_service.tuning.bundling import compile_ahead

HERE = Path(__file__).parent
MOST_BYTES = 50e6
_SMALL = {"dtype": "f16", "batch": 2, "in_channels": 16, "out_channels": 32, "input_size": [4, 16]}
FAULTS = {
    "transposed mma.sync result": _SMALL | {"kernel_size": 1},
    "order of im2col's axes": _SMALL | {"kernel_size": 3, "padding": 1, "filter_layout": "OHWI"},
}


def build(given) -> None:
    target, folder = make_target(given.target), given.output
    if folder.exists() and any(folder.iterdir()) and not (folder / "layers.pyz").exists():
        raise SystemExit(f"{folder} holds other files than a kit")
    layers = [replace(conv, name=name) for name, conv in LAYERS.items()]
    if given.layers:
        reading = read_file(given.layers)
        if reading.errors:
            raise SystemExit(str(reading.errors[0]))
        layers = [replace(i.conv, name=i.conv.name or i.conv.notation) for i in reading.items]
    if unknown := set(given.only or ()) - {conv.name for conv in layers}:
        raise SystemExit(f"--only: there is no layer {min(unknown)}")
    layers = [conv for conv in layers if not given.only or conv.name in given.only]
    faults = [parse_problem(fields | {"name": name}) for name, fields in FAULTS.items()]
    folder.mkdir(parents=True, exist_ok=True)
    for name, convs, count in (("layers", layers, given.limit), ("faults", faults, 1)):
        packed = []
        for conv in convs:
            packed.append(compile_ahead(conv, target, count))
            print(f"{conv.name}: {len(packed[-1].modules)} candidates", flush=True)
        (folder / f"{name}.pyz").write_bytes(pack(target, packed))
    for script in *(HERE / "kit").glob("*.py"), HERE / "peer.py":
        shutil.copy(script, folder)
    download_wheels(folder, given.python)
    size = sum(path.stat().st_size for path in folder.rglob("*"))
    print(f"Wrote {folder} ({size / 1e6:.1f} MB). On the card's host: python {folder}")
    if size > MOST_BYTES:
        raise SystemExit(f"That is over {MOST_BYTES / 1e6:.0f} MB: lower --limit")


def download_wheels(folder: Path, python: str) -> None:
    """NumPy is the host's, since its PyTorch was built against it."""
    for old in folder.glob("*.whl"):
        old.unlink()
    if python != "none":
        wanted = [
            f"{name}=={metadata.version(name)}" for name in ("iree-base-runtime", "ml_dtypes")
        ]
        platforms = [f"--platform=manylinux_2_{minor}_x86_64" for minor in (17, 27, 28)]
        options = ["-q", "--no-deps", "--only-binary=:all:", f"--python-version={python}"]
        pip = [sys.executable, "-m", "pip", "download"]
        subprocess.run([*pip, *options, *platforms, "-d", folder, *wanted], check=True)


def table(given) -> None:
    results = json.loads(given.results.read_bytes())
    races = [run["race"] for run in results["runs"]]
    peer = next((race["peer"] for race in races if "peer" in race), "no peer")
    print(f"{results['target']['model']}, against {peer}. Times are in microseconds.\n")
    print("| Layer | Default | Tuned | Peer | x default | x peer | Winner | Trials |")
    print("|---|--:|--:|--:|--:|--:|---|--:|")
    ratios = {"default": [], "peer": []}
    for run, race in zip(results["runs"], races, strict=True):
        us = {name: timing["median_us"] for name, timing in race.get("times", {}).items()}
        winner = run["winner"] or {}
        cells = [f"{us[name]:.1f}" if name in us else "-" for name in ("default", "tuned", "peer")]
        if winner.get("default_status", "ok") != "ok":
            cells[0] = winner["default_status"].replace("_", " ")
            us.pop("default", None)
        for name, found in ratios.items():
            found += [us[name] / us["tuned"]] if name in us else []
            cells.append(f"{found[-1]:.2f}" if name in us else "-")
        knobs = winner["candidate"]["knobs"] if winner else {"pipeline": "none"}
        how = knobs.get("method", knobs["pipeline"]) + ", not settled" * (
            race.get("settled") is False
        )
        print(
            f"| `{run['problem']['name']}` | {' | '.join(cells)} | {how} | {len(run['trials'])} |"
        )
    means = (f"{geometric_mean(each):.2f}" if each else "-" for each in ratios.values())
    print(f"| Geometric mean | | | | {' | '.join(means)} | | |\n")
    for name, fault in results["miscompiles"].items():
        print(f"- Miscompile, {name}: {fault['verdict']}")
    for run, race in zip(results["runs"], races, strict=True):
        if "error" in race:
            print(f"- `{run['problem']['name']}`: {race['error']}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    building = commands.add_parser("build", help="compile the kit; no GPU is needed")
    building.set_defaults(run=build)
    building.add_argument("--target", default="sm_90", help="an architecture or a product")
    building.add_argument("-o", "--output", type=Path, default=HERE / "out" / "kit")
    building.add_argument("--limit", type=int, default=40, help="candidates for each layer")
    building.add_argument("--layers", type=Path, help="a file of problems, in place of ours")
    building.add_argument("--only", action="append", metavar="NAME")
    building.add_argument("--python", default="3.12", help="of the host; none carries no wheels")
    showing = commands.add_parser("table", help="print a results file as Markdown")
    showing.set_defaults(run=table)
    showing.add_argument("results", type=Path)
    given = parser.parse_args()
    try:
        given.run(given)
    except (TunerError, OSError) as error:
        raise SystemExit(f"error: {error}") from None


if __name__ == "__main__":
    main()
