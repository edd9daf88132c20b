"""One function's commands with their times, from IREE's own profiler. It runs in a child."""

import json
import subprocess
from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import Any

import iree.runtime as rt
import numpy as np

from tuner_service.errors import TunerError
from tuner_service.problem.arrays import DTYPES
from tuner_service.records.module import Command

from .arguments import TensorType, parameter_index
from .drivers import Found

_TOOLS = Path(rt.__file__).parents[1] / "_runtime_libs"
_CALLS = 11
_WAITS = ("execute", "barrier")
"""The first spans the commands that it holds."""


def profile(
    found: Found,
    module: Path,
    function: str,
    arguments: list[Any],
    parameters: dict[tuple[str, str], TensorType],
    files: list[tuple[str | None, Path]],
) -> list[list[Command]]:
    """One call's submissions, each with its commands in order and their median times.

    Python's bindings cannot name a file for the recording, so IREE's own tool makes the calls.
    """
    rng, folder = np.random.default_rng(0), module.parent
    recording = folder / "recording"
    flags = [f"--module={module}", f"--function={function}", f"--device={found.driver}"]
    flags.append(f"--task_topology_max_group_count={found.threads}")
    elements = {dtype: name.replace("u", "i") for name, dtype in DTYPES.items()}
    for place, value in enumerate(arguments):
        value.tofile(path := folder / f"input{place}.bin")
        kind = "x".join([*map(str, value.shape), elements[value.dtype]])
        flags.append(f"--input={kind}=@{path}")
    for place, scope in enumerate(dict(sorted(parameters))):
        path = folder / f"parameters{place}.irpa"
        parameter_index(rng, scope, parameters, files).create_archive_file(str(path))
        flags.append(f"--parameters={scope}={path}" if scope else f"--parameters={path}")
    _run(
        "iree-benchmark-module",
        *flags,
        f"--benchmark_min_time={_CALLS}x",
        "--device_profiling_mode=host-execution,executable-metadata",
        f"--device_profiling_output={recording}",
    )
    lines = _run("iree-profile", "export", "--format=ireeperf-jsonl", str(recording)).splitlines()
    return _one_call(list(map(json.loads, lines)))


def _one_call(records: list[dict[str, Any]]) -> list[list[Command]]:
    events = [each for each in records if each["record_type"] == "host_execution_event"]
    events.sort(key=lambda e: (e["submission_id"], e["command_index"], e["start_host_time_ns"]))
    by_id = defaultdict(list)
    for event in (each for each in events if each["op"] not in _WAITS):
        command = Command(event["op"], event["key"] or "", event["duration_ns"] / 1e3)
        by_id[event["submission_id"]].append(command)
    submissions = list(by_id.values())
    count = len(submissions) // _CALLS
    steps = [[command[:2] for command in each] for each in submissions]
    if steps != steps[:count] * _CALLS:
        raise TunerError("IREE's profiler did not record the same commands in every call")
    return [
        [
            runs[0]._replace(time_us=median(run.time_us for run in runs))
            for runs in zip(*submissions[place::count], strict=True)
        ]
        for place in range(count)
    ]


def _run(tool: str, *flags: str) -> str:
    done = subprocess.run([_TOOLS / tool, *flags], capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise TunerError(f"{tool} failed: {' '.join(done.stderr.split())[-600:]}")
    return done.stdout
