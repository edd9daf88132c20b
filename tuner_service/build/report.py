"""What `compile_model` returns."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from math import floor
from typing import TYPE_CHECKING, Literal

from tuner_service.backends.stand_ins import StandIn
from tuner_service.errors import TunerError
from tuner_service.graph.unsupported import Obstacle
from tuner_service.problem import Conv
from tuner_service.records import Target, Timing, Winner

if TYPE_CHECKING:
    from tuner_service.runtime.model import Model

Status = Literal["applied", "default_wins", "unmeasured", "no_winner", "did_not_match"]


@dataclass(frozen=True)
class Outcome:
    """Of the ops of one convolution that fared alike."""

    conv: Conv
    count: int
    status: Status
    winner: Winner | None
    default_fault: str
    """Why IREE's default is known to be wrong or not to compile, if it is."""
    stand_in: StandIn | None
    match: str = "exact"
    """Where its kernels come from, as a level of `--accept`, or `none`."""
    product: bool = False
    """It is a matrix product in the model."""

    @property
    def speedup(self) -> float | None:
        """Of the convolution alone, when it was tuned."""
        return self.winner.speedup if self.winner else None


@dataclass(frozen=True)
class Coverage:
    """In FLOPs of convolutions and matrix products, by the direct method."""

    total: int
    won: int
    """Of layers with a winner, even if that is IREE's default."""
    unmeasured: int = 0
    untunable: int = 0
    """Of ops that are no layer, such as attention."""
    predicted: int = 0
    """The part of `unmeasured` that reuses no other winner."""

    def __str__(self) -> str:
        if self.unmeasured and not self.won:
            return self._untuned()
        rest = (
            (self.unmeasured, "run on unmeasured kernels"),
            (self.untunable, "are in other ops, such as attention"),
        )
        others = "".join(f"; {self._share(flops)} {what}" for flops, what in rest if flops)
        return f"Winners cover {self._share(self.won)} of the model's FLOPs{others}."

    def _untuned(self) -> str:
        parts = (
            (self.predicted, "run on predicted kernels"),
            (self.unmeasured - self.predicted, "run on kernels that won elsewhere"),
            (self.total - self.unmeasured - self.untunable, "run on IREE's own code"),
            (self.untunable, "are in other ops, such as attention"),
        )
        shares = "; ".join(f"{self._share(flops)} {what}" for flops, what in parts if flops)
        return f"Of the model's FLOPs, {shares}. `tuner tune` may find faster ones."

    def _share(self, flops: int) -> str:
        """Only all is 100%, and only none is 0%."""
        if flops in (0, self.total):
            return "100%" if flops else "0%"
        return f"{min(max(floor(1000 * flops / self.total + 0.5), 1), 999) / 10}%"


@dataclass(frozen=True)
class Comparison:
    """One call of a model's function, and the same call of the reference."""

    function: str
    difference: float
    """The largest of an element, as a share of its magnitude plus its tensor's usual one."""
    tolerance: float
    reference: str
    departure: str = ""
    """Where it is wrong, if it is."""
    layers: int = 0
    """If it was judged layer by layer, how many were. `difference` is then the worst layer's."""
    precision_error: float | None = None
    """With `precision`: the largest difference, as a share of its output's largest magnitude."""
    untuned: Timing | None = None
    tuned: Timing | None = None
    """Only where a winner applied, and IREE's default is fit to race."""
    predicted: Timing | None = None
    """Of the build with no winners and `accept="predicted"`, in the same race."""
    settled: bool = False
    """Whether that race fixed the speedup to within 10%."""

    @property
    def failed(self) -> bool:
        return self.difference > self.tolerance


@dataclass(frozen=True)
class Part:
    name: str
    """In the model. Empty for the runtime's own work, and for a kernel of no single op."""
    kernels: list[str]
    time_us: float


@dataclass(frozen=True)
class Profile:
    function: str
    parts: list[Part]
    """The slowest first."""

    @property
    def time_us(self) -> float:
        return sum(part.time_us for part in self.parts)


@dataclass(frozen=True)
class RegionReport:
    name: str
    ours: bool
    """Or else ONNX Runtime's."""
    nodes: list[str]
    obstacles: list[Obstacle]
    """The nodes that we do not build. The others lie beside them, and are too little to gain."""
    time_us: float | None = None
    """Measured, unless it is the only region or the build is for a device elsewhere."""


@dataclass(frozen=True, repr=False)
class Compiled:
    target: Target
    module: bytes
    """What the .vmfb or .tuner file holds."""
    layers: list[Outcome]
    unsupported: list[str]
    """Convolutions that can have no winner, each with the reason."""
    comparisons: list[Comparison]
    warnings: list[str]
    other_flops: int = 0
    """Of the convolutions and matrix products that are no layers."""
    profiles: Sequence[Profile] = ()
    regions: Sequence[RegionReport] = ()
    """Of a package, in the order in which they run."""

    def load(self, device: str | None = None, *, function: str | None = None) -> "Model":
        """As `tuner_service.load` does with its file."""
        from tuner_service.runtime.loading import load_bytes

        return load_bytes(self.module, device, function)

    @property
    def coverage(self) -> Coverage:
        flops = Counter[str]()
        for layer in self.layers:
            flops[layer.status] += layer.count * layer.conv.flops
        won, other = flops["applied"] + flops["default_wins"], self.other_flops
        guessed = (x for x in self.layers if (x.status, x.match) == ("unmeasured", "predicted"))
        predicted = sum(layer.count * layer.conv.flops for layer in guessed)
        return Coverage(flops.total() + other, won, flops["unmeasured"], other, predicted)

    @property
    def without_winner(self) -> int:
        """Convolutions alone count, and not those whose unmeasured kernels were accepted."""
        missed = (o for o in self.layers if o.status in ("no_winner", "did_not_match"))
        return sum(o.count for o in missed if not o.product) + len(self.unsupported)


class Refused(TunerError):
    """`strict` or `verify` failed, so nothing was written."""

    def __init__(self, message: str, result: Compiled) -> None:
        super().__init__(message)
        self.result = result
