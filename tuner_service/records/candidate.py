import hashlib
import json
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal, Self

Knobs = dict[str, int | str]
"""A point of a search space. Flat, so that a model can learn from it and a page can plot it."""

Stage = Literal["preprocessing", "codegen"]


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def knobs_id(knobs: Knobs) -> str:
    return _digest(knobs)


@dataclass(frozen=True)
class Entry:
    """What a spec says about one root op. A spec holds one entry per stage and signature."""

    stage: Stage
    signature: str
    """The root op in one readable line: equal signatures are the same op to a matcher."""
    matcher: str
    """Transform ops that fail unless `%op` is that root op."""
    config: str
    """Transform ops on `%ops`, which are those that the matcher accepted."""
    definitions: str = ""
    """Only in files of the first release. An import moves them into `config`."""
    absorbs: int = 0
    """How many other ops it replaces. Entries that replace more are tried first."""

    @cached_property
    def marker(self) -> str:
        """A name that shows in the compiler's dumps only if the entry was applied."""
        text = {name: value for name, value in asdict(self).items() if name != "absorbs"}
        return f"tuned_{_digest(text)}"


@dataclass(frozen=True)
class Adapter(Entry):
    """Makes a model's op the one that a winner was tuned on. It is applied first, never stored."""

    widens: bool = False
    """The model's op accumulates in 16 bits, and the new one in 32."""


@dataclass(frozen=True)
class Fence(Adapter):
    """Keeps IREE from fusing an op with its neighbours. It follows the other adapters."""


@dataclass(frozen=True)
class Candidate:
    knobs: Knobs
    entries: tuple[Entry, ...] = ()
    config: dict[str, Any] = field(default_factory=dict)
    """The main root op's config, for display: pipeline, workgroup, mma_kind and so on."""

    @property
    def id(self) -> str:
        return knobs_id(self.knobs)

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"entries": [asdict(entry) for entry in self.entries]}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        return cls(data["knobs"], tuple(Entry(**e) for e in data["entries"]), data["config"])


DEFAULT = Candidate({"pipeline": "default"}, config={"pipeline": "default"})
"""IREE's default: no spec."""
CHANNELS_FIRST = Candidate(DEFAULT.knobs, config=DEFAULT.config | {"layouts": "channels first"})
"""The same, on the layer as IREE's import of ONNX lays it out. It is only timed."""
