"""Compiles build requests in the background. On the CPU, several tasks share one module."""

import math
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial

from tuner_service.backends import make_spec
from tuner_service.compiler.build import build_together, can_share
from tuner_service.compiler.emit import emit_trial
from tuner_service.compiler.invoke import CompileError
from tuner_service.errors import TunerError
from tuner_service.records import Candidate, Module, Trial

from .harness import Harness
from .task import BuildRequest
from .toolchain import parameters_of

GROUP = 8
_MAX_CONSTANT_BYTES = 4 * 2**20
"""Of a group: loading the module packs every function's filter."""

Built = dict[BuildRequest, Module | Trial]
Candidates = dict[BuildRequest, Candidate]


def start_builds(
    harness: Harness, requests: Sequence[BuildRequest], merge: bool, deadline_s: float = math.inf
) -> dict[Future[Built], list[BuildRequest]]:
    """Either all requests are for defaults or none is. One that misses the deadline is dropped."""
    groups = grouped(requests, harness.compilers) if merge else [[each] for each in requests]
    pool = harness.compile_pool
    return {pool.submit(_build, harness, group, merge, deadline_s): group for group in groups}


def grouped(requests: Sequence[BuildRequest], compilers: int) -> list[list[BuildRequest]]:
    """Enough groups to keep the compilers busy, the largest first."""
    count = compilers * math.ceil(len(requests) / (GROUP * compilers))
    groups: list[list[BuildRequest]] = [[] for _ in range(count)]
    for request in requests:
        fitting = [group for group in groups if not group or _fits([*group, request])]
        if not fitting:
            groups += (fitting := [[]])
        min(fitting, key=len).append(request)
    return sorted(filter(None, groups), key=len, reverse=True)


def _fits(group: list[BuildRequest]) -> bool:
    size = sum(sum(parameters_of(each.search.conv, "").values()) for each in group)
    distinct = len({each.search for each in group}) == len(group)
    return distinct and len(group) <= GROUP and size <= _MAX_CONSTANT_BYTES


def _build(harness: Harness, group: list[BuildRequest], merge: bool, deadline_s: float) -> Built:
    built: Built = {}
    candidates: Candidates = {}
    # Emitting a candidate may run NVRTC, so that is in the background too.
    for request in group:
        source = request.source
        with request.search.catching():
            if isinstance(source, Candidate):
                candidates[request] = source
                continue
            space = request.search.task.toolchain.space
            try:
                candidates[request] = space.candidate(space.points[source])
            except TunerError as error:
                built[request] = Trial(space.points[source], "compile_error", message=str(error))
    if merge:
        built |= _merged(harness, _mergeable(candidates), deadline_s)
    for request, candidate in candidates.items():
        if request not in built and not harness.is_past(deadline_s):
            with request.search.catching():
                alone = request.search.evaluator.build(candidate, request.timeout_s, deadline_s)
                # A compile that the deadline cut short says nothing about its candidate.
                if isinstance(alone, Module) or not harness.is_past(deadline_s):
                    built[request] = alone
    return built


def _mergeable(candidates: Candidates) -> Candidates:
    """A spec holds one entry for each signature."""
    chosen, taken = {}, set[str]()
    for request, candidate in candidates.items():
        signatures = {entry.signature for entry in candidate.entries}
        if can_share(candidate) and taken.isdisjoint(signatures):
            chosen[request], taken = candidate, taken | signatures
    return chosen


def _merged(harness: Harness, candidates: Candidates, deadline_s: float) -> Built:
    """Bisects a group that fails. What is missing from the result must be built alone."""
    if len(candidates) < 2 or harness.is_past(deadline_s):
        return {}
    named = {f"layer{number}": request for number, request in enumerate(candidates)}
    target = harness.device.target
    try:
        modules = build_together(
            "".join(emit_trial(r.search.conv, name, candidates[r]) for name, r in named.items()),
            make_spec(target, [entry for each in candidates.values() for entry in each.entries]),
            {name: candidates[request] for name, request in named.items()},
            scratch=harness.scratch,
            timeout_s=sum(request.timeout_s for request in candidates),
            cancelled=partial(harness.is_past, deadline_s),
        )
    except CompileError:
        one, other = (dict(list(candidates.items())[half::2]) for half in (0, 1))
        return _merged(harness, one, deadline_s) | _merged(harness, other, deadline_s)
    sizes: dict[str, int] = {}
    for name, request in named.items():
        sizes |= parameters_of(request.search.conv, name)
    for name, module in modules.items():
        named[name].search.evaluator.compile_times.append(module.compile_s)
    return {named[name]: replace(module, parameters=sizes) for name, module in modules.items()}
