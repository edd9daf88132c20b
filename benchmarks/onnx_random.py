"""Random ONNX graphs, built and held against ONNX Runtime. None may be wrong.

python benchmarks/onnx_random.py [--seeds 0:2000] [--output onnx_random.jsonl]
python benchmarks/onnx_random.py --gpus [ARCH ...] --seeds 2000:2200 [--f16]

Ten graphs make a model. Each adds a line to the output, and one that is there is not run again.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests import emulator
from tests.graph.onnx_ops.graphs import TOGETHER, random_graph, sizes_of
from tests.graph.onnx_ops.running import faults

GPUS = ("sm_80", "gfx942", "sm_90", "gfx1100", "gfx950")
DEVICES = ("local-sync", "local-sync", "local-task")
ACCEPTS = ("predicted",) * 4 + ("exact",)


def run(first, gpus, folder, **kind):
    """The line of the model whose graphs start at that seed."""
    number = first // TOGETHER
    device, accept = DEVICES[number % len(DEVICES)], ACCEPTS[number // 3 % len(ACCEPTS)]
    line = {"first": first, "sizes": sizes_of(first), "device": device, "accept": accept}
    log = Path(folder, f"log{first}")
    log.touch()
    if gpus:
        line["device"] = arch = gpus[number % len(gpus)]
        os.environ.update(emulator.environment(arch, log=log))
        device = "cuda://0" if arch.startswith("sm") else "hip://0"
    graphs = [random_graph(seed, **kind) for seed in range(first, first + TOGETHER)]
    found = faults(graphs, device, accept=accept)
    nodes = sum(len(graph.draft.part(graph.outputs)[0]) for graph in graphs)
    return line | {"nodes": nodes, "faults": found, "emulator_gaps": emulator.gaps(log)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", default="0:2000", metavar="FIRST:END")
    parser.add_argument("--gpus", nargs="*", choices=GPUS, help="On emulated GPUs, in turn.")
    parser.add_argument("--f16", action="store_true", help="Nearly all graphs, not a tenth.")
    parser.add_argument("--large", action="store_true", help="Sizes up to 65, and more views.")
    parser.add_argument("--output", type=Path, default=Path("onnx_random.jsonl"))
    options = parser.parse_args()
    start, end = map(int, options.seeds.split(":"))
    options.output.touch()
    gpus = [] if options.gpus is None else options.gpus or GPUS
    saved = map(json.loads, options.output.read_text().splitlines())
    done = {line["first"]: line for line in saved if (line["device"] in GPUS) == bool(gpus)}
    lines = []
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {
            "TUNER_DATA_DIR": folder,
            "TUNER_DATABASE_URL": f"sqlite:///{folder}/tuner.db",
        }
        for first in range(start - start % TOGETHER, end, TOGETHER):
            if not (line := done.get(first)):
                line = run(
                    first, gpus, folder, halves=1 if options.f16 else 0.1, large=options.large
                )
                with options.output.open("a") as output:
                    print(json.dumps(line), file=output)
            for seed, words in line["faults"].items():
                print(f"{seed} ({line['sizes']} sizes, {line['device']}): {words}", flush=True)
            lines.append(line)
    found = [words for line in lines for words in line["faults"].values()]
    wrong = sum(words.startswith("wrong") for words in found)
    print(
        f"{TOGETHER * len(lines)} graphs of {sum(line['nodes'] for line in lines)} nodes: "
        f"{wrong} wrong (target: 0), {len(found) - wrong} refused or failed (target: 0)"
    )
    sys.exit(bool(found))


if __name__ == "__main__":
    main()
