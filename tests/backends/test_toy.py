"""All that a new back end and a new kernel family take. A back end is a record in `BACKENDS`."""

from dataclasses import dataclass, replace

from tests.backends.gpu.running import mismatches
from tests.support import conv, spec_for
from tuner_service import backends
from tuner_service.backends import BackEnd, backend_of, make_target
from tuner_service.backends.devices import attach, probe
from tuner_service.backends.nvidia.kernels.dispatches import dispatches
from tuner_service.backends.nvidia.kernels.family import NvidiaFamily
from tuner_service.backends.nvidia.kernels.ptx import PtxKernel
from tuner_service.backends.nvidia.kernels.unaligned import sum_each_element
from tuner_service.backends.nvidia.space import FAMILIES
from tuner_service.compiler.dispatches import Dispatch, find_dispatches
from tuner_service.compiler.emit import emit
from tuner_service.compiler.invoke import compiler_version, run_compiler
from tuner_service.compiler.spec import TUNING_SPEC_FLAG
from tuner_service.records import Candidate, Options, Target
from tuner_service.tuning.scheduler import tune
from tuner_service.tuning.task import Task
from tuner_service.tuning.toolchain import Compiler

FLAGS = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=generic",
)


@dataclass
class Rows:
    """A matrix product, so many rows at a time."""

    dispatch: Dispatch
    points = tuple({"pipeline": "toy", "rows": rows} for rows in (2, 4))
    default_config = {"pipeline": "default"}  # noqa: RUF012

    def config(self, knobs):
        return knobs

    def candidate(self, knobs):
        rows = knobs["rows"]
        info = (
            "#iree_codegen.compilation_info<lowering_config = #iree_cpu.lowering_config<"
            f"distribution = [16, 16, 0], vector_common_parallel = [{rows}, 4, 0], "
            "vector_reduction = [0, 0, 1]>, "
            "translation_info = <pipeline = #iree_cpu.pipeline<DoubleTilingExpert>>>"
        )
        return Candidate(knobs, (self.dispatch.entry(info),), knobs)


TOY = BackEnd(
    kind="cpu",
    iree_name="llvm-cpu",
    architectures=("toy",),
    target=lambda arch, model, threads, flags: Target(
        "cpu", arch, model, compiler_version(), FLAGS, threads
    ),
    spec_flag=TUNING_SPEC_FLAG,
    drivers=("toy",),
    devices=lambda driver: [replace(probe("local-sync")[0], arch="toy", model="A toy")],
    space=lambda conv, target, pins: Rows(find_dispatches(emit(conv), target)[0]),
    generator=7,
)


def test_a_new_back_end_is_found_tuned_and_served(tmp_path):
    backends.BACKENDS.append(TOY)
    try:
        problem, trials = conv(kernel_size=1, padding=0, input_size=8), []
        device = attach("toy")
        winner = tune(Task(Compiler(problem, device.target), Options(20), trials.append), device)
        assert backend_of(make_target("toy")) is TOY
        flags = spec_for(device.target, [winner]).write(tmp_path)
    finally:
        backends.BACKENDS.remove(TOY)
    assert sorted(t.knobs.get("rows", 0) for t in trials if t.status == "measured") == [0, 2, 4]
    assert {winner.generator, *(trial.generator for trial in trials)} == {7}
    run_compiler([*flags, f"-o={tmp_path / 'out.vmfb'}"], source=emit(problem))


class OneByOne(NvidiaFamily):
    """A kernel family is one class and one line in `FAMILIES`. Here a thread sums an element."""

    point_type, method = dict, "scalar"

    def domains(self):
        return {"threads": (32, 64, 2048), "workgroups": lambda threads: (1, 256 // threads)}

    def is_legal(self, point):
        return point["threads"] <= 1024

    def cost(self, point):
        return self.op.arrays[2].size / point["workgroups"]

    def emit(self, point):
        ptx = PtxKernel(2 + len(self.op.extras), point["threads"])
        with ptx.task(point["workgroups"]):
            sum_each_element(ptx, self.op, point["threads"])
        return dispatches(self.op, self.op, "toy", ptx)

    def config(self, point):
        return {}


def test_a_new_kernel_family_is_ranked_built_and_right(monkeypatch):
    monkeypatch.setitem(FAMILIES, "OneByOne", OneByOne)
    problem, target = conv(input_size=4, epilogue=["bias", "relu"]), make_target("sm_80")
    space = backends.make_space(problem, target)
    ours = [(knobs["threads"], knobs["workgroups"]) for knobs in space.points[:4]]
    assert ours == [(32, 8), (64, 4), (32, 1), (64, 1)]
    module = backends.build(emit(problem), target, space.candidate(space.points[0]))
    assert mismatches("sm_80", problem, module.vmfb) == [None]
