"""Ask/tell search over a table of knobs. It knows nothing of what the knobs mean."""

from tuner_service.errors import InputError

from .importance import importance
from .strategy import RandomSearch, Strategy
from .surrogate import SurrogateSearch
from .table import nearest

__all__ = ["STRATEGIES", "Strategy", "importance", "nearest", "strategy_named"]

STRATEGIES: dict[str, type[Strategy]] = {"surrogate": SurrogateSearch, "random": RandomSearch}
"""By name. The first is the default."""


def strategy_named(name: str) -> type[Strategy]:
    if name not in STRATEGIES:
        raise InputError(f"strategy: {name!r:.80} is unknown; use {', '.join(STRATEGIES)}")
    return STRATEGIES[name]
