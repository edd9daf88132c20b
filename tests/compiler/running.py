from functools import cache

from tuner_service.backends import build, make_target
from tuner_service.compiler.emit import emit
from tuner_service.records import DEFAULT, Module
from tuner_service.runner.cases import make_case
from tuner_service.runner.machine import Machine

machine = cache(Machine)


def assert_right(conv, candidate=DEFAULT, target=None, uri="local-sync"):
    """It compiles, applies, and gives the reference's result in a poisoned buffer."""
    module = build(emit(conv, into_buffer=True), target or make_target("cpu"), candidate)
    assert isinstance(module, Module), (module.status, module.message, conv.to_json())
    device = machine(uri)
    program = device.load(module.vmfb)
    for real in (False, True):
        case = make_case(conv, real=real)
        pairs = zip(case.arguments, conv.arguments, strict=True)
        result = device.upload(case.poison, conv.output_dtype)
        program.bind([*(device.upload(a, dtype) for a, (_, dtype) in pairs), result.get_buffer()])
        program.call()
        wrong = case.mismatch(device.download(result))
        assert wrong is None, (wrong, conv.to_json(), candidate.knobs)
