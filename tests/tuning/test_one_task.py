import re
import struct
import tempfile
from dataclasses import replace

import psutil
import pytest

from tests.compiler.entries import definitions, with_definitions
from tests.support import conv
from tuner_service.backends import make_space
from tuner_service.backends.devices import attach
from tuner_service.compiler.emit import emit
from tuner_service.compiler.invoke import run_compiler
from tuner_service.records import DEFAULT, Options
from tuner_service.runtime.lock import claim
from tuner_service.tuning import evaluator, toolchain
from tuner_service.tuning.harness import Stopped
from tuner_service.tuning.scheduler import tune
from tuner_service.tuning.task import History, Task
from tuner_service.tuning.toolchain import Compiler

# IREE's default leaves grouped convolutions scalar, so any candidate beats it beyond all noise.
SLOW = {"in_channels": 32, "out_channels": 32, "input_size": 16, "groups": 2}


@pytest.fixture(scope="module")
def cpu():
    return attach("local-sync")


def run(problem, device, history=None, **options):
    trials = []
    options = Options(**{"budget_s": 3600, "max_trials": 2} | options)
    compiler = Compiler(problem, device.target)
    task = Task(compiler, options, trials.append, lambda space: history or History())
    return tune(task, device), trials


def sabotaged(candidate, fault):
    """The real kernel with one line changed."""
    (entry,) = candidate.entries
    text = definitions(entry)
    kind = re.search(r"vector.fma .* : (.*)", text)[1]
    start = text.index("func.func @$marker_multiply")
    head, kernel = text[:start], text[start:]
    if fault == "wrong":
        kernel = re.sub(r"vector.fma (\S+), \S+,", r"vector.fma \1, \1,", kernel, count=1)
    elif fault == "unwritten":
        kernel = re.sub(r"vector.(masked)?store .*", "", kernel, count=1)
    elif fault == "imprecise":
        narrow = kind.replace("f32", "f16")
        rounded = (
            rf"\1h = arith.truncf \2 : {kind} to {narrow}\n"
            rf"\1f = arith.extf \1h : {narrow} to {kind}\n\1 = vector.fma \1f,"
        )
        kernel = re.sub(r"(\S+) = vector.fma (\S+),", rounded, kernel)
    elif fault == "finite only":
        # Adding x - x changes no finite sum, and turns an infinite one into NaN.
        kernel = re.sub(
            r"(\S+) = vector.fma (\S+), (\S+), (\S+) :",
            rf"\1z = arith.subf \2, \2 : {kind}\n\1s = arith.addf \4, \1z : {kind}\n"
            r"\1 = vector.fma \2, \3, \1s :",
            kernel,
        )
    else:
        buffer = re.search(r"%buffer2 = .* -> (.*)", kernel)[1]
        at = "%far" if fault == "crash" else "%zero"
        kernel = kernel.replace("\nreturn", f"""
          %zero = arith.constant 0 : index
          %one = arith.constant 1 : index
          %far = arith.constant 1000000000000000 : index
          scf.for %i = %zero to %far step %one {{
            %old = memref.load %buffer2[{at}] : {buffer}
            %new = arith.mulf %old, %old : f32
            memref.store %new, %buffer2[%zero] : {buffer}
          }}
          return""", 1)  # fmt: skip
    return replace(candidate, entries=(with_definitions(entry, head + kernel),))


def inject(monkeypatch, faults):
    def faulty_space(*arguments):
        space, pending = make_space(*arguments), list(faults)
        # Its kernel writes the output itself, and its operands stay small integers.
        plain = {"algorithm": "direct", "vector_axis": "width", "im2col": 2}
        sound = space.candidate(next(p for p in space.points if plain.items() <= p.items()))

        def candidate(knobs):
            each = replace(sound, knobs=knobs)
            return sabotaged(each, pending.pop(0)) if pending else each

        space.candidate = candidate
        return space

    monkeypatch.setattr(toolchain, "make_space", faulty_space)


def test_a_winner_comes_with_its_evidence_and_a_later_run_builds_on_its_trials(cpu):
    winner, trials = run(conv(**SLOW), cpu)
    assert [trial.status for trial in trials] == ["measured"] * 3
    assert trials[0].knobs == DEFAULT.knobs
    assert (winner.status, winner.evidence.checked_elements) == ("tuned", 32 * 16 * 16)
    assert winner.candidate.knobs in [trial.knobs for trial in trials[1:]]
    assert winner.evidence.applied == (winner.candidate.entries[0].marker,)
    assert 0 < winner.evidence.max_error < 1e-5
    assert min(winner.best.samples, winner.baseline.samples) >= 5

    second, later = run(conv(**SLOW), cpu, History(trials, [winner.candidate]))
    assert len(later) == 3
    assert not any(trial.knobs in [each.knobs for each in trials] for trial in later[1:])
    assert second.status == "tuned"


def test_each_fault_is_a_trial_and_the_job_goes_on(cpu, monkeypatch):
    inject(monkeypatch, ["wrong", "unwritten", "crash", "hang"])
    winner, trials = run(conv(**SLOW), cpu, max_trials=6)
    assert sorted(trial.status for trial in trials[1:]) == [
        *("crash", "duplicate", "measured", "timeout", "wrong_result", "wrong_result")
    ]
    messages = " ".join(trial.message for trial in trials)
    assert "SIGSEGV" in messages
    assert "gave nan" in messages
    assert winner.status == "tuned"


@pytest.mark.parametrize(("fault", "data"), [("imprecise", "real"), ("finite only", "outliers")])
def test_a_kernel_that_is_right_only_on_small_integers_does_not_win(fault, data, cpu, monkeypatch):
    inject(monkeypatch, [fault])
    winner, trials = run(conv(**SLOW), cpu, max_trials=1)
    assert [trial.status for trial in trials] == ["measured", "measured", "wrong_result"]
    assert trials[-1].message.startswith(f"on {data}")
    assert (winner.status, winner.speedup, winner.candidate.entries) == ("default_wins", 1, ())


def test_without_new_trials_the_incumbent_is_raced_again(cpu):
    space = make_space(conv(**SLOW), cpu.target)
    tiled = [point for point in space.points if point["pipeline"] == "RegisterTiled"]
    sound, other = map(space.candidate, tiled[:2])
    history = History(incumbents=[sabotaged(other, "wrong"), sound])
    winner, trials = run(conv(**SLOW), cpu, history, max_trials=0)
    assert [(t.knobs, t.status) for t in trials[1:]] == [(other.knobs, "wrong_result")]
    assert (winner.candidate, winner.evidence.raced) == (sound, 2)


@pytest.mark.parametrize(
    "fields",
    [
        {"direction": "dgrad", "stride": 2, "dtype": "f16"},
        {"direction": "wgrad", "input_size": [6, 6, 6], "dtype": "bf16"},
        {"input_size": [40], "dtype": "i8", "groups": 2, "epilogue": ["bias", "relu"]},
        {
            "direction": "dgrad",
            "blocks": [{"in": [0, 5], "out": [9, 1, 2]}, {"in": [5], "out": [2]}],
        },
    ],
)
@pytest.mark.thorough(keep=2)
def test_every_form_takes_the_same_loop(cpu, fields):
    winner, trials = run(conv(**fields), cpu, max_trials=1)
    assert [trial.status for trial in trials] == ["measured"] * 2
    assert winner.evidence.raced == 2


def test_nothing_compiles_while_the_cpu_is_timed(cpu, monkeypatch):
    compilers, measure = [], evaluator.run_trial

    def watched(*arguments, **options):
        for moment in ("before", "after"):
            trial = measure(*arguments, **options) if moment == "after" else None
            compilers.extend(c for c in psutil.Process().children() if c.name() == "iree-compile")
        return trial

    monkeypatch.setattr(evaluator, "run_trial", watched)
    _, trials = run(conv(**SLOW), cpu, max_trials=8)
    assert (len(trials), compilers) == (9, [])


def test_a_stop_keeps_the_trials_and_leaves_nothing_behind(cpu, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    before, trials = set(psutil.Process().children()), []
    with pytest.raises(Stopped):
        tune(
            Task(Compiler(conv(), cpu.target), Options(), trials.append),
            cpu,
            lambda: len(trials) > 1,
        )
    assert len(trials) >= 2
    assert set(psutil.Process().children()) <= before
    assert list(tmp_path.glob("tuner-*")) == []


def test_a_claimed_device_is_waited_for(cpu):
    polls = []
    with claim([attach("local-task").found], lambda: None), pytest.raises(Stopped):
        task = Task(Compiler(conv(), cpu.target), Options(), pytest.fail)
        tune(task, cpu, lambda: polls.append(1) or len(polls) > 20)


def machine_code(vmfb):
    """The address and the bytes of its library's executable segment."""
    elf = vmfb[vmfb.index(b"\x7fELF") :]
    start, size, count = struct.unpack_from("<Q14xHH", elf, 32)
    headers = (struct.unpack_from("<IIQQQQ", elf, start + size * i) for i in range(count))
    return next((at, elf[place:][:n]) for _, flags, place, at, _, n in headers if flags & 1)


def test_the_baseline_has_the_code_and_the_addresses_of_a_stock_build(cpu, tmp_path):
    problem, stock = conv(**SLOW), tmp_path / "stock.vmfb"
    run_compiler([*cpu.target.flags, f"-o={stock}"], source=emit(problem))
    baseline = Compiler(problem, cpu.target).build(DEFAULT, repeat=1)
    assert machine_code(baseline.vmfb) == machine_code(stock.read_bytes())
