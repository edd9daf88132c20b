"""All candidates on an NVIDIA card: the generated kernels, and IREE's own pipelines."""

from collections.abc import Sequence
from typing import Any, overload

from tuner_service.problem import Conv
from tuner_service.records import Candidate, Knobs, Target

from ..gpu.card import Card
from ..gpu.space import GpuSpace, make_space
from .kernels.family import PIPELINES, Family

_LEAD = 9
"""Generated points ahead of the turns. IREE's tensor-core kernels keep values on the stack."""
_TURN = 4
"""Of so many points in a row, the last is IREE's."""


class NvidiaSpace:
    def __init__(self, conv: Conv, target: Target, card: Card, split_k: int | None) -> None:
        self._native = make_space(conv, target, card, split_k)
        self._family = Family(conv, target, card.units, split_k)
        self.points = _Mixed(self._family.points, self._native.points)

    @property
    def default_config(self) -> dict[str, Any]:
        return self._native.default_config

    def config(self, knobs: Knobs) -> dict[str, Any]:
        """Much quicker than the whole candidate."""
        return self._owner(knobs).config(knobs)

    def candidate(self, knobs: Knobs) -> Candidate:
        return self._owner(knobs).candidate(knobs)

    def _owner(self, knobs: Knobs) -> Family | GpuSpace:
        return self._family if knobs["pipeline"] in PIPELINES else self._native


class _Mixed(Sequence[Knobs]):
    """They take turns for as long as both last."""

    def __init__(self, ours: Sequence[Knobs], theirs: Sequence[Knobs]) -> None:
        self._ours, self._theirs = ours, theirs
        self._turns = min(max(len(ours) - _LEAD, 0) // (_TURN - 1), len(theirs))

    def __len__(self) -> int:
        return len(self._ours) + len(self._theirs)

    @overload
    def __getitem__(self, index: int) -> Knobs: ...
    @overload
    def __getitem__(self, index: slice) -> list[Knobs]: ...
    def __getitem__(self, index: int | slice) -> Knobs | list[Knobs]:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        index = range(len(self))[index]
        turn, place = divmod(max(index - _LEAD, 0), _TURN)
        passed = min(turn, self._turns)
        if passed < self._turns and place == _TURN - 1:
            return self._theirs[passed]
        if index - passed < len(self._ours):
            return self._ours[index - passed]
        return self._theirs[index - len(self._ours)]
