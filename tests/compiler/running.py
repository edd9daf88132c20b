from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from tuner_service.backends import build, make_spec, make_target
from tuner_service.compiler.build import build_together
from tuner_service.compiler.emit import emit
from tuner_service.records import DEFAULT, Module
from tuner_service.runtime.cases import CASES, final_kinds
from tuner_service.runtime.machine import Machine

machine = cache(Machine)


def assert_right(conv, candidate=DEFAULT, target=None, uri="local-sync"):
    """It compiles, applies, and gives the reference's result in a poisoned buffer."""
    module = build(emit(conv, into_buffer=True), target or make_target("cpu"), candidate)
    assert isinstance(module, Module), (module.status, module.message, conv.to_json())
    _check(conv, module, uri)


def assert_all_right(pairs, target=None, uri="local-sync"):
    """The same for several problems, each with its rewrite or each with the default, at once."""
    pairs = list(pairs)
    for (conv, _), module in zip(pairs, built_together(pairs, target), strict=True):
        _check(conv, module, uri)


def built_together(pairs, target=None):
    named = {f"case{number}": pair for number, pair in enumerate(pairs)}
    texts = (emit(c, into_buffer=True).replace("@main", f"@{n}") for n, (c, _) in named.items())
    candidates = {name: candidate for name, (_, candidate) in named.items()}
    entries = [entry for candidate in candidates.values() for entry in candidate.entries]
    spec = make_spec(target or make_target("cpu"), entries)
    with TemporaryDirectory() as scratch:
        limits = {"scratch": Path(scratch), "timeout_s": 600, "cancelled": lambda: False}
        modules = build_together("".join(texts), spec, candidates, **limits)
    for name, (conv, candidate) in named.items():
        assert name in modules, ("not applied", conv.to_json(), candidate.knobs)
    return [modules[name] for name in named]


def _check(conv, module, uri):
    device = machine(uri)
    program = device.load(module.vmfb, module.function)
    for kind in "integers", *final_kinds(conv):
        case = CASES[kind](conv)
        pairs = zip(case.arguments, conv.arguments, strict=True)
        result = device.upload(case.poison, conv.output_dtype)
        program.bind([*(device.upload(a, dtype) for a, (_, dtype) in pairs), result.get_buffer()])
        program.call()
        wrong = case.mismatch(device.download(result))
        assert wrong is None, (kind, wrong, conv.to_json(), module.candidate.knobs)
