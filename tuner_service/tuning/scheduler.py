"""Spends one time budget on weighted tasks: a model's layers, or a single problem."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass

from tuner_service.backends.devices import Device
from tuner_service.records import Module, Trial, Winner
from tuner_service.runtime.runner import Runner
from tuner_service.runtime.timing import race_cost_s

from .builds import GROUP, Built, start_builds
from .harness import Harness, Stopped, open_harness
from .race import RaceLimits
from .task import BuildRequest, Search, Task

HEAVY_SPILLS = 32
_QUEUED_PER_COMPILER = 3
_PATIENCE, _LEAST_PATIENCE, _LEAST_GAIN = 2, 40, 0.005
"""A model's search ends once so many trials for each layer have saved less than this share."""
_PLANNED_SHARE, _GUESSED_SHARE = 0.7, 0.3
"""How much of the time left one batch may be planned for: with measured costs, and without."""
_SHORT_RACE_S, _LONG_RACE_S = 2.0, 15.0
_CHEAP_CALL_S, _BASELINE_CALLS, _CALLS_TO_SETTLE = 0.05, 2, 1.3
"""For slow baselines: what a first race may spend on a call, and the most and usual calls."""


def schedule(
    tasks: Sequence[Task],
    device: Device,
    budget_s: float,
    should_stop: Callable[[], bool] = lambda: False,
) -> list[Winner | Exception | None]:
    """Each task's outcome, which is None if the budget or a stop came before its first race.

    The budget is overrun only until there is one winner. Callbacks run on the calling thread,
    except for `Task.history`.
    """
    with suppress(Stopped), open_harness(device, should_stop) as harness:
        searches = [Search(task, harness, shared=len(tasks) > 1) for task in tasks]
        with suppress(Stopped):
            _Scheduler(harness, searches, budget_s).run()
        # Before closing, which makes the background work fail.
        return [search.winner or search.error for search in searches]
    return [None] * len(tasks)


def tune(task: Task, device: Device, should_stop: Callable[[], bool] = lambda: False) -> Winner:
    """One task, on the budget of its options. Raises its error, or `Stopped`."""
    (outcome,) = schedule([task], device, task.options.budget_s, should_stop)
    if not isinstance(outcome, Winner):
        raise outcome or Stopped
    return outcome


@dataclass(frozen=True)
class Progress:
    count: int
    flops: float
    bytes: float
    best_s: float
    tried: int
    trial_s: float


def next_trials(
    tasks: Sequence[Progress], room: Sequence[int], most: int, seconds: float
) -> list[int]:
    """Indices of tasks, by expected gain per second. None occurs more often than its `room`."""
    # The best rates that any task has reached serve as the device's roofline.
    flops_per_s = max((each.flops / each.best_s for each in tasks), default=1)
    bytes_per_s = max((each.bytes / each.best_s for each in tasks), default=1)
    chosen: list[int] = []

    def gain(index: int) -> float:
        task = tasks[index]
        # Even the most efficient task may lose another 15%, and returns diminish with the trials.
        least_s = 0.85 * max(task.flops / flops_per_s, task.bytes / bytes_per_s)
        tried = max(task.tried + chosen.count(index), 1)
        return float(task.count * (task.best_s - least_s) / tried**1.5 / max(task.trial_s, 1e-3))

    while len(chosen) < most:
        fitting = (i for i, task in enumerate(tasks) if task.trial_s <= seconds)
        best = max((i for i in fitting if chosen.count(i) < room[i]), key=gain, default=None)
        if best is None:
            break
        chosen.append(best)
        seconds -= tasks[best].trial_s
    return chosen


class _Scheduler:
    def __init__(self, harness: Harness, searches: list[Search], budget_s: float) -> None:
        self._harness, self._searches, self._budget_s = harness, searches, budget_s
        self._shared = len(searches) > 1
        self._exclusive = harness.device.found.uses_cpu
        """Compiles would disturb the timing, so the two alternate."""
        self._merge = self._shared and self._exclusive  # A GPU's repeat count is per module.
        self._started: list[Search] = []
        self._search_from_s = 0.0
        self._task_s, self._flop_s = 2.5, 1e-9
        """The cost of starting a task, and of a FLOP of its default. Guessed at first."""
        self._building: dict[Future[Built], list[BuildRequest]] = {}
        self._ready: Built = {}
        self._totals: list[float] = []
        """The model's time after each trial."""
        self._measuring: dict[Future[tuple[Trial, Module | None]], tuple[BuildRequest, Runner]] = {}
        self._idle: dict[Runner, Search | None] = dict.fromkeys(harness.runners)
        """With the task whose data each has loaded."""

    def run(self) -> None:
        self._start_tasks()
        self._search()
        self._race()
        # Races that settle early leave time for more.
        while self._shared and self._search():
            self._race()

    @property
    def _left_s(self) -> float:
        return self._budget_s - self._harness.elapsed_s

    def _start_tasks(self) -> None:
        """In batches, the heaviest first, as far as the time goes."""

        def cost_s(searches: list[Search]) -> float:
            return sum(self._task_s + self._flop_s * each.conv.flops for each in searches)

        waiting = sorted(self._searches, key=lambda each: -each.task.count * each.conv.flops)
        while True:
            measured = any(_live(self._started))
            waiting = [s for s in _live(waiting) if not measured or cost_s([s]) < self._left_s]
            if not waiting:
                break
            count = min(len(waiting), GROUP * self._harness.compilers)
            planned_s = (_PLANNED_SHARE if measured else _GUESSED_SHARE) * self._left_s
            while count > 1 and cost_s(waiting[:count]) > planned_s:
                count -= 1
            self._start(waiting[:count])
            del waiting[:count]
        self._search_from_s = self._harness.elapsed_s

    def _start(self, searches: list[Search]) -> None:
        """Finds the baselines, and rechecks earlier winners. Shared tasks get a first winner."""
        harness = self._harness
        runner, started_s = harness.runners[0], harness.elapsed_s

        def compute_references(search: Search) -> None:
            for real in False, True:
                runner.prepare(search.conv, real=real)

        def in_background(step: Callable[[Search], None]) -> None:
            for search in _live(searches):
                with search.catching():
                    if not harness.is_past(math.inf):
                        step(search)

        steps = compute_references, Search.prepare
        preparing = [harness.run_pool.submit(in_background, step) for step in steps]
        built = self._build_all(
            [BuildRequest(s, each) for s in searches for each in s.task.toolchain.defaults]
        )
        for future in preparing:
            harness.result(future)
        harness.preloaders.open()
        requests, baselines_s = [], -harness.elapsed_s
        for search in _live(searches):
            with search.catching():
                search.find_baseline(*(built[each] for each in built if each.search is search))
                requests += search.first_requests()
        baselines_s += harness.elapsed_s
        built = self._build_all(requests)
        for search in _live(searches):
            with search.catching():
                for request in (each for each in built if each.search is search):
                    outcome = harness.run(search.evaluate, request, built[request], runner)
                    search.finish(request, *outcome)
                if self._shared:
                    is_cheap = search.slow_call_s < _CHEAP_CALL_S
                    search.race(RaceLimits(baseline_calls=_BASELINE_CALLS if is_cheap else 0))
                    harness.stop_at_s = self._budget_s
        self._started += searches
        self._task_s = (harness.elapsed_s - started_s - baselines_s) / len(searches)
        self._flop_s = baselines_s / sum(search.conv.flops for search in searches)

    def _build_all(self, requests: list[BuildRequest]) -> Built:
        built: Built = {}
        for future in start_builds(self._harness, requests, self._merge):
            built |= self._harness.result(future)
        return {request: built[request] for request in requests if request in built}

    def _search(self) -> bool:
        """Asks, compiles and measures until the deadline. False if it finished no trial."""
        progressed = False
        while True:
            deadline_s, grace_s = self._search_deadline()
            self._start_trials(deadline_s, grace_s)
            self._start_builds(deadline_s)
            if not (self._building or self._measuring):
                return progressed
            for future in self._harness.first_done([*self._building, *self._measuring]):
                if self._building.pop(future, None):
                    self._ready |= future.result()
                    continue
                request, runner = self._measuring.pop(future)
                self._idle[runner], progressed = request.search, True
                with request.search.catching():
                    request.search.finish(request, *future.result())
                self._totals.append(sum(s.task.count * s.best_s for s in _live(self._started)))

    @property
    def _has_stalled(self) -> bool:
        trials = max(_PATIENCE * len(self._started), _LEAST_PATIENCE)
        earlier = self._totals[:-trials] if self._shared else []
        return bool(earlier) and self._totals[-1] > (1 - _LEAST_GAIN) * earlier[-1]

    def _start_trials(self, deadline_s: float, grace_s: float) -> None:
        """Kernels that spill rarely win and may run long, so they go last and get no grace."""
        self._ready = {
            request: built
            for request, built in self._ready.items()
            if request.search.is_live
            if not self._harness.is_past(deadline_s + (0 if _spills(built) else grace_s))
        }
        while self._ready and self._idle and not (self._exclusive and self._building):
            runner, loaded = self._idle.popitem()
            ranks = {r: (_spills(b), r.search is not loaded) for r, b in self._ready.items()}
            request = min(ranks, key=ranks.__getitem__)
            job = request.search.evaluate, request, self._ready.pop(request), runner
            self._measuring[self._harness.run_pool.submit(*job)] = request, runner

    def _start_builds(self, deadline_s: float) -> None:
        if self._has_stalled or (self._exclusive and (self._building or self._measuring)):
            return
        harness, searches = self._harness, list(_live(self._started))
        seconds = _PLANNED_SHARE * (deadline_s - harness.elapsed_s)
        queued = [request.search for group in self._building.values() for request in group]
        queued += [request.search for request, built in self._ready.items() if not _spills(built)]
        # Keep the queue short: trials that are chosen together cannot learn from one another.
        depth = _QUEUED_PER_COMPILER * harness.compilers
        most = (GROUP * harness.compilers if self._merge else depth) - len(queued)
        room = [
            depth if search.has_more and search.evaluator.compile_s < seconds else 0
            for search in searches
        ]
        requests: list[BuildRequest] = []
        for index in next_trials(list(map(_progress, searches)), room, most, seconds):
            with searches[index].catching():
                requests += filter(None, [searches[index].ask()])
        self._building |= start_builds(harness, requests, self._merge, deadline_s)

    def _search_deadline(self) -> tuple[float, float]:
        """When compiling stops to leave time for the races, and how long measuring may go on."""
        budget_s, searches = self._budget_s, self._undecided()
        if self._shared or not searches:
            calls_s = _CALLS_TO_SETTLE * sum(search.slow_call_s for search in searches)
            races_s = sum(map(_race_s, searches)) + min(calls_s, 0.15 * budget_s)
            kept_s = min(races_s, 0.35 * budget_s)
            return budget_s - kept_s, kept_s / 4
        (search,) = searches
        kept_s = max(min(0.1 * budget_s, _LONG_RACE_S), race_cost_s(search.baseline.call_s)) + 0.3
        # However small the budget or slow the default, some candidates get their chance.
        least_s = max(2 * search.evaluator.compile_s + 1, 0.25 * budget_s)
        deadline_s = max(budget_s - kept_s, self._search_from_s + least_s)
        return deadline_s, 0.03 * deadline_s + 1

    def _race(self) -> None:
        """Where a newcomer leads, the largest gain first, and then where nothing is settled."""
        searches = self._undecided()
        limits = self._shared_limits(searches) if self._shared else {}
        for search in _live(sorted(searches, key=lambda each: -each.unraced_gain_s)):
            cost_s = _race_s(search) + _BASELINE_CALLS * search.slow_call_s
            with search.catching():
                if not self._shared:
                    search.race(self._own_limits())
                elif search in limits and cost_s < self._left_s:
                    search.race(limits[search])
                elif search.unraced_gain_s:
                    search.race(RaceLimits(baseline_calls=0))

    def _own_limits(self) -> RaceLimits:
        budget_s = self._budget_s
        most_s = max(0.1 * budget_s, min(self._left_s, 0.25 * budget_s))
        return RaceLimits(min(0.05 * budget_s, _SHORT_RACE_S), min(most_s, _LONG_RACE_S))

    def _shared_limits(self, searches: list[Search]) -> dict[Search, RaceLimits]:
        """For the tasks whose baseline there is time to call again, the cheapest first."""
        spare_s, chosen = self._left_s - sum(map(_race_s, searches)), []
        for search in sorted(searches, key=lambda each: each.slow_call_s):
            if (calls_s := _CALLS_TO_SETTLE * search.slow_call_s) <= max(spare_s, 0):
                spare_s -= calls_s
                chosen.append(search)
        most_s = min(max(spare_s, 0) / (len(searches) or 1), _SHORT_RACE_S)
        return dict.fromkeys(chosen, RaceLimits(0, most_s, _BASELINE_CALLS))

    def _undecided(self) -> list[Search]:
        started = _live(self._started)
        return [s for s in started if not (s.winner and s.winner.settled) or s.unraced_gain_s]


def _live(searches: Iterable[Search]) -> Iterator[Search]:
    return (search for search in searches if search.is_live)


def _progress(search: Search) -> Progress:
    conv, count = search.conv, search.task.count
    moved = sum(operand.bytes for operand in conv.operands)
    return Progress(count, conv.flops, moved, search.best_s, search.tried, search.trial_s)


def _race_s(search: Search) -> float:
    """A later race has more finalists than the first."""
    return search.race_s * (2 if search.unraced_gain_s else 1.2)


def _spills(built: Module | Trial) -> int:
    """0 unless they are many."""
    spills = built.resources.get("spills", 0) if isinstance(built, Module) else 0
    return spills if spills >= HEAVY_SPILLS else 0
