import hashlib
import re
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal, Self

Backend = Literal["cpu", "hip", "cuda", "vulkan"]


@dataclass(frozen=True)
class Target:
    """What a winner is valid for."""

    backend: Backend
    arch: str
    """As a compiler asks for it: gfx942, sm_80, znver4."""
    model: str
    """The device's own name. Empty for an architecture with no device behind it."""
    compiler: str
    flags: tuple[str, ...]
    """Everything `iree-compile` needs but the specs, with the CPU's features spelt out."""
    threads: int | None = None
    """On a CPU."""
    isa: str = ""
    """On a CPU, its widest vector extension: avx512, avx2, sse, neon."""
    caches: tuple[int, ...] = field(default=(), compare=False)
    """On a CPU that was asked, a core's L1 and L2 in bytes. They only order the candidates."""

    @cached_property
    def device_id(self) -> str:
        """The id without the compiler: a winner from another target with this one is stale."""
        threads = f"{self.threads}t" if self.threads else ""
        digest = hashlib.sha256("\0".join((self.model, *self.flags)).encode()).hexdigest()[:8]
        model = re.sub(r"[^a-z0-9]+", "_", re.sub(r"\((r|tm)\)", "", self.model.lower()))
        parts = self.backend, self.arch, self.isa, model[:40].strip("_"), threads, digest
        return "-".join(filter(None, parts))

    @property
    def id(self) -> str:
        return f"{self.device_id}-iree{self.compiler}"

    def to_json(self) -> dict[str, Any]:
        data = {"id": self.id, **asdict(self), "flags": list(self.flags)}
        caches = data.pop("caches")
        return data | {"caches": list(caches)} if caches else data

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        values = {name: value for name, value in data.items() if name != "id"}
        values["flags"] = tuple(data["flags"])
        values["caches"] = tuple(data.get("caches", ()))
        return cls(**values)
