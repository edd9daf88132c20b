"""The interface between a back end and the rest of the program."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Protocol

from tuner_service.compiler.build import Resources
from tuner_service.problem import Conv
from tuner_service.records import Backend, Candidate, Entry, Knobs, Pins, Target
from tuner_service.runtime.drivers import Found

if TYPE_CHECKING:
    from tuner_service.graph.graph import Node


class Space(Protocol):
    """The candidates of one problem on one target."""

    @property
    def points(self) -> Sequence[Knobs]:
        """Most promising first. Each has a `pipeline`, and a `split_k` if it splits."""

    @property
    def default_config(self) -> dict[str, Any]:
        """What IREE chooses by itself, in the form of `Candidate.config`."""

    def candidate(self, knobs: Knobs) -> Candidate:
        """For a member of `points`. Secondary root ops get their nearest config."""

    def config(self, knobs: Knobs) -> dict[str, Any]:
        """The candidate's `config`, for listings. It need not generate any code."""


def _same_architecture(target: Target, found: Found) -> Target | None:
    fits = found.arch == target.arch and target.model in ("", found.model)
    return replace(target, model=found.model) if fits else None


@dataclass(frozen=True, kw_only=True)
class BackEnd:
    """Importing one must load neither IREE nor NumPy, since the API and bundles import all."""

    kind: Backend
    """Its name in the API."""
    iree_name: str
    """As `--iree-hal-target-backends` names it."""
    architectures: tuple[str, ...]
    cards: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By architecture, the well-known cards whose names stand for it."""
    target: Callable[[str, str, int, Sequence[str]], Target]
    """From an architecture, a device's model, a thread count and the user's flags."""
    spec_flag: str
    """The flag that applies a codegen spec, with `{}` for its path."""
    drivers: tuple[str, ...]
    devices: Callable[[str], list[Found]]
    """Lists one driver's devices. Raises as `list_devices` does."""
    space: Callable[[Conv, Target, Pins], Space]
    generator: int
    """A version, raised when the same knobs give other code or the space gains better points."""
    operation: "Callable[[Node, Target, Knobs | None, Pins], str | None]" = lambda *_: None
    """`Replacement.definitions` of `codegen.calls.function_of`. None leaves the node to IREE.

    A layer is refused if its knobs do not fit. Another node then gets the predicted ones.
    """
    operation_points: "Callable[[Node, Target], Sequence[Knobs]] | None" = None
    """The knobs of `operation` for a node that is no layer, the most promising first.

    Without it, fusions and such nodes are never raced.
    """
    takes_any_size: Callable[[Target], bool] = lambda target: False
    """Whether `operation` has kernels for layers whose sizes are known only at run time."""
    has_own_tensors: Callable[[Target], bool] = lambda target: False
    """Whether callers pass tensors that are on its devices, and may give those for the results."""
    resources: Resources = lambda binaries, vmfb, target: {}
    uses_cpu: Callable[[Target], bool] = lambda target: target.threads is not None
    """Whether its kernels run on the host's own processor."""
    pools_memory: Callable[[Target], bool] = lambda target: True
    """Whether its driver keeps a call's temporary memory for the next."""
    default_fault: Callable[[Conv, Target], str] = lambda conv, target: ""
    """Why IREE's default is known to be wrong or not to compile there, if it is."""
    fences: Callable[[Conv, Target], Sequence[Entry]] = lambda conv, target: ()
    """Entries that give a model's op the dispatch that the problem has alone."""
    is_unconfirmed: Callable[[Knobs], bool] = lambda knobs: False
    """Whether these knobs may be used only once they have been checked on a device."""
    missing: Callable[[Target], str] = lambda target: ""
    """What this installation lacks for the target's best kernels, and how to get it."""
    succeeds: Callable[[Target, Target], bool] = lambda new, old: False
    """Whether the first target replaced the second when the baseline flags changed."""
    on_device: Callable[[Target, Found], Target | None] = _same_architecture
    """The target for results from this device, or None if its modules cannot run there."""
