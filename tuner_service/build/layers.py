"""The problems that a request names: a model's layers, and those that were read already."""

import os
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from tuner_service.errors import InputError
from tuner_service.graph.plan import Plan, Subgraph
from tuner_service.importers import Item
from tuner_service.importers.reading import merge_into, printable
from tuner_service.importers.sizes import Dims, combinations
from tuner_service.listener import Listener
from tuner_service.records import Target
from tuner_service.records.options import Precision
from tuner_service.schemas.jobs import ModelLayers

from .flags import UserFlags
from .model import Model, kind_of, open_model
from .packages.cutting import planned_regions
from .report import Coverage

if TYPE_CHECKING:
    from .imported.survey import Survey

Source = str | os.PathLike[str] | Item


@dataclass(frozen=True)
class Layers:
    items: list[Item]
    """What `tuner compile` looks up. Equal problems are merged."""
    other_flops: int | None = None
    """Of the convolutions and matrix products that are no items. None without a model."""
    for_specs: list[Item] = field(default_factory=list)
    """What only a user's own build of a planned model needs."""
    planned_only: set[str] = field(default_factory=set)
    """The keys of the items that no such build has."""
    models: list[ModelLayers] = field(default_factory=list)
    """One for each model and choice of its sizes."""
    left_out: list[str] = field(default_factory=list)
    """Why convolutions of the models cannot be tuned."""
    typical: bool = False
    """Some have run-time sizes, and are keyed at typical ones."""
    subgraphs: list[Subgraph] = field(default_factory=list)

    def coverage(self, won: Container[str]) -> Coverage | None:
        """By the keys that have winners."""
        if (other := self.other_flops) is None:
            return None
        flops = {item.conv.key: item.count * item.conv.flops for item in self.items}
        covered = sum(n for key, n in flops.items() if key in won)
        return Coverage(sum(flops.values()) + other, covered, untunable=other)


def flags_for(sources: Sequence[Source], flags: Sequence[str]) -> UserFlags:
    """Without a model nothing takes other flags than the target's."""
    has_model = any(not isinstance(source, Item) for source in sources)
    return UserFlags.parse(flags) if has_model else UserFlags(list(flags), [], "")


def planned_layers(
    path: Path, dims: Dims, target: Target | None = None, precision: Precision | None = None
) -> Layers:
    """As `tuner compile` runs them. It has no items unless the model or its regions are planned."""
    with open_model(path, dims, weights=False, precision=precision) as model:
        parts = [model] if model.plan else planned_regions(model)
        parts = [part for part in parts if part.plan_for(target)]
    if not (plans := [part.plan for part in parts if part.plan]):
        return Layers([])
    models = [
        _model_layers(path, sizes, found) for sizes, found in _by_sizes(parts, dims) if found.layers
    ]
    items = merged(Item(layer.conv) for plan in plans for layer in plan.layers)
    other, typical = sum(x.other_flops for x in plans), not all(x.is_static for x in plans)
    subgraphs = [each for plan in plans for each in plan.subgraphs]
    return Layers(list(items.values()), other, models=models, typical=typical, subgraphs=subgraphs)


def _by_sizes(parts: Sequence[Model], dims: Dims) -> Iterator[tuple[dict[str, int], Plan]]:
    """For each choice of the listed sizes, the parts' plans as one."""
    plans = [
        ({k: n for k, n in each.sizes.items() if k in dims}, each.plan)
        for part in parts
        for each in part.functions
    ]
    names = {name for sizes, _ in plans for name in sizes}
    for chosen in combinations({name: dims[name] for name in dims if name in names}):
        own = [plan for sizes, plan in plans if sizes.items() <= chosen.items()]
        layers, other = [x for plan in own for x in plan.layers], sum(x.other_flops for x in own)
        yield chosen, replace(own[0], layers=layers, other_flops=other)


def _model_layers(path: Path, sizes: Mapping[str, int], found: "Plan | Survey") -> ModelLayers:
    convs = [layer.conv for layer in found.layers]
    return ModelLayers(
        name=printable(path.name)[:500],
        dims=dict(sizes),
        counts=Counter(conv.key for conv in convs),
        flops=sum(conv.flops for conv in convs) + found.other_flops,
    )


def imported_layers(
    sources: Sequence[Source],
    target: Callable[[], Target | None],
    flags: UserFlags,
    dims: Dims,
    skip_invalid: bool,
    listener: Listener,
) -> Layers:
    """A model's convolutions as IREE imports them. Only a model needs the target."""
    other_flops: list[int] = []
    models: list[ModelLayers] = []
    left_out: dict[str, None] = {}

    def read(path: Path) -> list[Item]:
        return [item for sizes in combinations(dims) for item in read_at(path, sizes)]

    def read_at(path: Path, sizes: Mapping[str, int]) -> list[Item]:
        chosen = target()
        options = (chosen.flags, flags.beside(chosen)) if chosen else ((), ())
        with open_model(path, sizes, weights=False) as model:
            found = model.imported.survey(*options)
        if found.dynamic and not (found.layers or found.unsupported):
            raise InputError(f"{path}: {found.left_dynamic}")
        causes = [f"cannot be tuned: {reason}" for reason in found.unsupported]
        for cause in filter(None, [found.left_dynamic, *causes]):
            left_out[f"{path}: {cause}"] = None
            listener.warn(f"{path}: {cause}")
        if found.unsupported and found.layers and not skip_invalid:
            raise InputError(
                "some convolutions cannot be tuned: pass --skip-invalid for the others"
            )
        if not (found.layers or found.unsupported) and len(sources) > 1:
            listener.warn(f"{path}: has no convolutions")  # As many of a model's dumps have not.
        elif not found.layers:
            which = " that can be tuned" if found.unsupported else ""
            raise InputError(f"{path}: the model has no convolutions{which}")
        if found.layers:
            layers = _model_layers(path, sizes, found)
            before = (each for each in models if each.name == layers.name)
            if any(each.counts == layers.counts and each.dims != sizes for each in before):
                return []  # It does not have the size that differs.
            models.append(layers)
        other_flops.append(found.other_flops)
        return [
            Item(layer.conv, adapters=frozenset(filter(None, [layer.adapter])))
            for layer in found.layers
        ]

    items = merged(
        item
        for each in sources
        for item in ([each] if isinstance(each, Item) else read(Path(each)))
    )
    if sources and not items:
        raise InputError("none of the models has a convolution")
    other = sum(other_flops) if other_flops else None
    return Layers(list(items.values()), other, models=models, left_out=list(left_out))


def layers_to_tune(
    sources: Sequence[Source],
    target: Callable[[], Target | None],
    flags: UserFlags,
    dims: Dims,
    skip_invalid: bool,
    listener: Listener,
    *,
    precision: Precision | None = None,
    for_specs: bool = False,
) -> Layers:
    """Of each model, its planned layers or else its imported ones. With `for_specs`, both.

    It decides them for the commands, the API and the pages. There may be no target yet.
    """
    paths = [Path(each) for each in sources if not isinstance(each, Item)]
    if precision and [kind_of(path) for path in paths] != ["onnx"] * len(sources):
        raise InputError("--precision: only ONNX models can be converted")
    if not (models := [path for path in paths if kind_of(path) == "onnx"]):
        return imported_layers(sources, target, flags, dims, skip_invalid, listener)
    chosen = target()
    if chosen:
        flags.beside(chosen)  # Refuses another device's flags.

    plans = {
        path: plan
        for path in models
        if (plan := planned_layers(path, dims, chosen, precision)).items
    }
    for path in (path for path, plan in plans.items() if plan.typical):
        listener.note(f"{path}: is tuned at typical sizes; --dim NAME=SIZE gives others")
    rest = [each for each in sources if isinstance(each, Item) or Path(each) not in plans]
    others = imported_layers(rest, lambda: chosen, flags, dims, skip_invalid, listener)
    parts = [others, *(plans[path] for path in models if path in plans)]
    items = merged(item for part in parts for item in part.items)
    ops: dict[str, Item] = {}
    for path in plans if for_specs else ():
        # It may have only matrix products, or ops that only its plan can take.
        with suppress(InputError):
            ops |= merged(
                imported_layers([path], lambda: chosen, flags, dims, True, Listener()).items
            )
    return Layers(
        list(items.values()),
        sum(part.other_flops or 0 for part in parts),
        [item for key, item in ops.items() if key not in items],
        {*items} - {*ops} - {*merged(others.items)},
        [model for part in parts for model in part.models],
        others.left_out,
        subgraphs=[each for part in parts for each in part.subgraphs],
    )


def merged(items: Iterable[Item]) -> dict[str, Item]:
    by_key: dict[str, Item] = {}
    for item in items:
        merge_into(by_key, item)
    return by_key
