import random

import numpy as np
import pytest

from tests.backends.cpu import operation_cases as cases
from tests.backends.cpu.widths import runnable
from tests.compiler.running import machine
from tuner_service.backends import backend_of, make_target
from tuner_service.backends.cpu.host import Cpu
from tuner_service.backends.cpu.operations import FAMILIES
from tuner_service.compiler.emit.tensors import Tensor
from tuner_service.compiler.inject import CALL
from tuner_service.compiler.invoke import run_compiler
from tuner_service.compiler.text import MARKER, commas
from tuner_service.graph.graph import Node, Value
from tuner_service.records import Pins

CASES = [
    (cases.pool, "max", 2, 147),
    (cases.pool, "average", 1, 5),
    (cases.pool, "average", 3, 18, True),
    (cases.mean, 3, 1100, 139),
    (cases.mean, 5, 203, 1),
    (cases.layer_norm, 301, 157),
    (cases.layer_norm, 3, 7),
    (cases.group_norm, 35, 78, 26),
    (cases.group_norm, 600, 5, 5),
    (cases.softmax, 90, 131),
    (cases.softmax, 3, 21, 139),
    (cases.softmax, 2, 600, 3),
    (cases.transpose, (2, 19, 5, 23), (0, 3, 1, 2)),
    (cases.resize, (5, 7), (11, 9), 67, 2),
    (cases.resize, (9,), (20,), 5, 1),
    (cases.attention, 3, 70, 211, 20, 27),
    (cases.attention, 2, 19, 205, 9, 16, (2, 1, 19, 205)),
    (cases.attention, 1, 5, 3, 4, 4, (2, 1, 1, 3)),
]


def dtype_of(array):
    return "i64" if array.dtype == np.int64 else "f32"


def node_of(case):
    operation, inputs, expected = case
    *values, result = (Value(each.shape, dtype_of(each)) for each in (*inputs, expected))
    return Node(operation, tuple(values), (result,))


def cheapest(case, target):
    return backend_of(target).operation(node_of(case), target, None, Pins())


def at_random(case, target):
    families = (
        each(node_of(case), Cpu.of(target)) for each in FAMILIES if each.takes(node_of(case))
    )
    (family,) = (each for each in families if each.points)
    return family.emit(family.point(random.Random(case[2].size).choice(family.points[1:])))


def compiled(made, kernel, target, folder):
    source = ""
    for i, case in enumerate(made):
        arguments = [Tensor(f"%x{k}", each.shape, dtype_of(each)) for k, each in enumerate(case[1])]
        text, result = kernel(case, target), Tensor("%y", case[2].shape, "f32")
        declared = commas(f"{each.name}: {each.type}" for each in arguments)
        names, types = commas(a.name for a in arguments), commas(a.type for a in arguments)
        source += f"""{text}
            util.func public @case{i}({declared}) -> {result.type} {{
              %y = util.call @{CALL}({names}) : ({types}) -> {result.type}
              util.return %y : {result.type}
            }}
        """.replace(MARKER, f"kernel{i}")
    run_compiler([*target.flags, "-o=out.vmfb"], source=source, folder=folder)
    return (folder / "out.vmfb").read_bytes()


@pytest.mark.parametrize(
    ("arch", "threads", "chosen", "kernel"),
    [
        ("x86-64-v4", 1, slice(None), cheapest),
        ("x86-64-v3", 3, slice(None), cheapest),
        ("x86-64-v3", 2, slice(None), at_random),
        ("x86-64-v2", 1, slice(0, None, 5), cheapest),
        ("neoverse-n1", 2, slice(0, None, 5), cheapest),
    ],
)
def test_kernels_agree_with_numpy(arch, threads, chosen, kernel, tmp_path):
    rng, target = np.random.default_rng(threads), runnable(arch, threads)
    made = [make(rng, *sizes) for make, *sizes in CASES[chosen]]
    vmfb = compiled(made, kernel, target, tmp_path)
    device = machine("local-task" if threads > 1 else "local-sync")
    for i, (operation, inputs, expected) in enumerate(made):
        program = device.load(vmfb, f"case{i}")
        program.bind([device.upload(each, dtype_of(each)) for each in inputs])
        got = device.download(program.call()[0])
        assert np.abs(got - expected).max() < 1e-5 * np.abs(expected).max(), operation


def test_what_no_kernel_does_is_left_to_iree():
    rng = np.random.default_rng(0)
    assert cheapest(cases.attention(rng, 1, 4, 4, 2000, 2000), make_target("cpu")) is None
    assert cheapest(cases.softmax(rng, 2, 8), make_target("gfx942")) is None
