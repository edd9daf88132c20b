"""Failed trials, grouped by cause."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from tuner_service.records import Knobs
from tuner_service.store.activity import TrialRow

NOT_FAILURES = ("measured", "duplicate")
# What differs between two messages of one cause: file names, digests and numbers.
_PARTICULARS = re.compile(r"/\S+|\b(?:0x|tuned_)[0-9a-f]+|-?\d+(?:\.\d+)?(?:e[+-]?\d+)?")


@dataclass(frozen=True)
class Cause:
    status: str
    message: str
    """Of its first trial."""
    numbers: list[int]
    shared: Knobs
    """The knobs that all of its trials have in common."""


def causes(trials: Iterable[TrialRow]) -> list[Cause]:
    """The most frequent first."""
    groups: dict[tuple[str, str], list[TrialRow]] = defaultdict(list)
    for trial in trials:
        if trial.status not in NOT_FAILURES:
            first_line = trial.message[:600].strip().partition("\n")[0]
            groups[trial.status, _PARTICULARS.sub("#", first_line)].append(trial)
    return [_cause(group) for group in sorted(groups.values(), key=len, reverse=True)]


def _cause(group: list[TrialRow]) -> Cause:
    first, points = group[0], [trial.knobs for trial in group]
    shared = {k: v for k, v in first.knobs.items() if all(p.get(k) == v for p in points)}
    return Cause(first.status, first.message, [trial.number for trial in group], shared)
