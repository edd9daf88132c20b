"""Counts a call's launches, bytes and allocations in whole f16 models for NVIDIA. It needs no card.

They are read from the compiler's own schedule of each module, and held against its plan.
"""

import argparse
import os
import pickle
import re
import tempfile
from pathlib import Path

from networks import ON_GPUS, export

from tuner_service.backends import make_target
from tuner_service.build.building import build
from tuner_service.build.flags import UserFlags
from tuner_service.build.model import open_model
from tuner_service.build.options import BuildOptions
from tuner_service.graph import ops
from tuner_service.graph.graph import DTYPES
from tuner_service.graph.passes.chains import chained

_SPARE_LAUNCHES, _SPARE_BYTES = 4, 1.1
_COMMAND = re.compile(
    r"stream\.cmd\.(?:dispatch \S*@(\w+).*\{\n((?: +[rw][ow] .*\n)+)|(?:fill|copy) (.*))"
)
_PLANNED = re.compile(r"kernel_\w{12}_(?!copy_0|finish|expand|slice)")
_OPTIONS = BuildOptions(
    **dict.fromkeys(("device", "target", "threads", "tolerance")),
    accept="predicted",
    winograd=True,
    flags=UserFlags.parse([]),
    verify=False,
    profile=False,
    inputs=[],
    parameters=[],
)


def least(graph) -> tuple[int, int]:
    """The plan's ops, and their bytes if each read its inputs and wrote its result just once."""
    nodes = [n for n in chained(graph, lambda _: True).nodes if not isinstance(n.op, ops.Reshape)]
    moving = (node for node in nodes if not isinstance(node.op, ops.Concat | ops.Slice))
    values = (value for node in moving for value in (*node.inputs, *node.outputs))
    return len(nodes), sum(value.size * DTYPES[value.dtype].itemsize for value in values)


def schedule(text: str) -> tuple[int, list[int], int, int]:
    """A call's launches, each split's bytes, other bytes beyond the plan's, and its allocations."""
    call = "".join(re.findall(r"^  util\.func public @\S+\$async.*?^  }", text, re.M | re.S))
    launches, splits, extra = 0, [], 0
    for kernel, bindings, transfer in _COMMAND.findall(call):
        sizes = [int(size) for size in re.findall(r"for %c(\d+)", bindings + transfer)]
        sizes = sizes or [2 * int(re.findall(r", %c(\d+)\w* :", transfer)[0])]
        launches += 1
        if kernel.endswith("_finish"):  # These two have a temporary, written once and read once.
            splits.append(2 * sizes[0])
        elif kernel.endswith("_copy_0"):
            extra += 2 * sizes[-1]
        elif kernel.endswith(("_expand", "_slice")):  # Of a wider tensor, only that part.
            extra += 2 * min(sizes)
        elif not _PLANNED.match(kernel):
            extra += sum(sizes)
    return launches, splits, extra, len(re.findall(r"resource\.alloc|allocator\.allocate", call))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=ON_GPUS)
    parser.add_argument("--target", default="sm_90")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 32])
    given, missed = parser.parse_args(), False
    target = make_target(given.target)
    print("| Model | Batch | Launches | Most | Splits | Bytes | With splits | Allocations |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"TUNER_DATA_DIR": folder, "TUNER_CACHE_GB": "0"}
        for name in given.models:
            path = export(name, Path(folder, "model.onnx"), {0: "batch"})
            for batch in given.batches:
                with open_model(path, {"batch": batch}, weights=True, precision="f16") as model:
                    half = build(model, target, _OPTIONS).module.with_suffix(".mlir")
                    launches, splits, extra, allocations = schedule(half.read_text())
                    count, needed = least(pickle.loads(model.functions[0].graph.read_bytes()))
                most = count + len(splits) + _SPARE_LAUNCHES
                ratios = [1 + each / needed for each in (extra, extra + sum(splits))]
                missed |= launches > most or ratios[1] > _SPARE_BYTES or allocations > 1
                shown = (f"{each:.2f}" for each in ratios)
                cells = name, batch, launches, most, len(splits), *shown, allocations
                print(f"| {' | '.join(map(str, cells))} |", flush=True)
    raise SystemExit(int(missed))


if __name__ == "__main__":
    main()
