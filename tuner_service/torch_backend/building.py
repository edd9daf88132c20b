"""The options of one `torch.compile`, and the building of its graphs."""

import json
import logging
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch.fx import GraphModule

from tuner_service.backends import backend_of
from tuner_service.backends.devices import attach
from tuner_service.build.flags import UserFlags
from tuner_service.build.winners import Stored, stored_for
from tuner_service.cache import Cache, key_of
from tuner_service.errors import InputError, TunerError
from tuner_service.graph.plan import PlannedLayer
from tuner_service.listener import Listener
from tuner_service.problem import Conv
from tuner_service.problem.parse import parse_problem
from tuner_service.runtime.loading import load_bytes
from tuner_service.runtime.model import Model
from tuner_service.schemas.requests import Request, validated
from tuner_service.settings import load_settings

from .exporting import export
from .keys import files_key
from .layouts import Layout

_log = logging.getLogger(__package__)


@dataclass(frozen=True)
class Kept:
    module: bytes
    condition: str
    """On the inputs' sizes."""
    results: list[list[list[int]]]
    """Each one's `packing`."""
    problems: list[dict[str, Any]]
    """Those whose winners it would use."""
    winners: str
    """A digest of what was stored for them."""


class _Options(Request):
    device: str | None = None
    total_budget: float | None = Field(None, gt=0, allow_inf_nan=False)
    winograd: bool = True
    flags: list[str] = Field(default_factory=list)
    cache_gb: float = Field(4, ge=0)


class Builder:
    _budgeted: ClassVar[list[tuple[Mapping[str, Any], "Builder"]]] = []

    def __init__(self, options: Mapping[str, Any], card: str) -> None:
        given, self._card = validated(_Options, **options), card
        uri = (
            given.device or card or ("local-sync" if torch.get_num_threads() == 1 else "local-task")
        )
        self._flags, self._of_target = given.flags, UserFlags.parse(given.flags).of_target
        device = attach(uri, self._of_target)
        self._uri, self._target = device.uri, device.target
        self.takes_any_size = backend_of(self._target).takes_any_size(self._target)
        self._cache = Cache(load_settings().data_dir / "torch", given.cache_gb * 1e9)
        chosen = given.total_budget, given.winograd, given.flags, files_key(given.flags)
        self._key = self._target.id, backend_of(self._target).missing(self._target), chosen
        self._left = given.total_budget or 0
        self._common: dict[str, Any] = {
            "device": uri,
            "winograd": given.winograd,
            "on_message": _log.info,
        }

    @classmethod
    def of(cls, options: Mapping[str, Any], card: str) -> "Builder":
        """The graphs of one model come with the same options, and share their budget."""
        for known, builder in cls._budgeted:
            if known is options and builder._card == card:
                return builder
        builder = cls(options, card)
        cls._budgeted += [(options, builder)] * ("total_budget" in options)
        return builder

    def kept(self, key: str) -> Kept | None:
        """An earlier build, unless its layers' winners have changed since."""
        if not (parts := self._cache.get(key_of(key, self._key))):
            return None
        kept = Kept(parts["module.vmfb"], **json.loads(parts["about.json"]))
        stored = self._stored(map(parse_problem, kept.problems))
        return kept if kept.winners == _digest_of(stored) else None

    def keep(self, key: str, kept: Kept) -> None:
        if kept.winners:
            about = json.dumps({name: x for name, x in vars(kept).items() if name != "module"})
            parts = {"module.vmfb": kept.module, "about.json": about.encode()}
            self._cache.put(key_of(key, self._key), parts)

    def load(self, kept: Kept) -> Model:
        return load_bytes(kept.module, self._uri)

    def build(
        self, graph: GraphModule, inputs: Sequence[Layout], results: Sequence[Layout]
    ) -> Kept:
        from tuner_service.build.compiling import compile_model

        with tempfile.TemporaryDirectory(prefix="tuner-torch-") as folder:
            condition = export(graph, inputs, results, path := Path(folder, "graph.onnx"))
            as_asked = self._left <= 0 or self._tune(path)
            try:
                compiled = compile_model(
                    path, accept="predicted", flags=self._flags, **self._common
                )
            except InputError as error:
                raise InputError(str(error).removeprefix(f"{path}: ")) from None
        if compiled.unsupported and any(layout.dynamic for layout in inputs):
            raise InputError(f"IREE's own code would run {compiled.unsupported[0]}")
        for layer in compiled.layers:
            _log.info("%s: %s", layer.conv.notation, layer.status)
        planned = [PlannedLayer(layer.conv, layer.product, None) for layer in compiled.layers]
        convs = {conv.key: conv for x in planned for conv in (x.conv, *x.unfused())}.values()
        stored = self._stored(convs)
        # A worker may have found a winner during the compile.
        current = all(x.winner == stored.winners.get(x.conv.key) for x in compiled.layers)
        winners = _digest_of(stored) if as_asked and current else ""
        packings, problems = [x.packing for x in results], [conv.to_json() for conv in convs]
        return Kept(compiled.module, condition, packings, problems, winners)

    def _stored(self, convs: Iterable[Conv]) -> Stored:
        return stored_for(self._target, [*convs], self._common["winograd"], Listener())

    def _tune(self, path: Path) -> bool:
        from tuner_service.build.tuning import tune_model

        started = time.monotonic()
        try:
            options = {"flags": self._of_target, "name": "torch.compile", **self._common}
            tune_model(path, total_budget=self._left, skip_invalid=True, **options)
        except TunerError as error:
            _log.warning("not tuned: %s", error)
            return isinstance(error, InputError)  # Another try would end alike.
        finally:
            self._left -= time.monotonic() - started
        return True


def card_among(values: Iterable[Any]) -> str:
    """The URI of the NVIDIA card that holds one of them, if any does."""
    tensors = (each for each in values if isinstance(each, torch.Tensor) and each.is_cuda)
    return next((f"cuda://{each.device.index}" for each in tensors if not torch.version.hip), "")


def _digest_of(stored: Stored) -> str:
    winners = [(key, winner.candidate) for key, winner in sorted(stored.winners.items())]
    return key_of(winners, sorted(stored.faults.items()))
