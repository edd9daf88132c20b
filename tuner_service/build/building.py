"""Builds a model from its plan, or else op by op as IREE imports it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tuner_service.backends.devices import Device, attach
from tuner_service.compiler.invoke import compiler_version
from tuner_service.errors import InputError, TunerError
from tuner_service.graph.plan import Plan
from tuner_service.importers.reading import printable
from tuner_service.listener import Listener
from tuner_service.problem import Conv
from tuner_service.problem.dtypes import is_integer
from tuner_service.records import DEFAULT, Candidate, Knobs, Pins, Target, Winner
from tuner_service.records.options import Accept
from tuner_service.runtime.estimate import MIN_GAIN
from tuner_service.text import first_of

from .applying import build_model
from .guesses import Guess, guesses_for
from .imported.survey import ModelOp, Survey
from .lowering.kernels import Kernels
from .mlir import Mlir
from .model import Model
from .options import BuildOptions
from .report import Outcome
from .verifying.cases import Functions, given_cases
from .winners import Stored, named_target, stored_for

_MOST_NAMED = 8


@dataclass(frozen=True)
class Built:
    model: Model
    options: BuildOptions
    mlir: Mlir
    survey: Survey
    module: Path
    layers: list[Outcome]

    @property
    def functions(self) -> Functions:
        return self.model.arguments if self.mlir.from_onnx else self.survey.functions

    @property
    def untunable(self) -> list[str]:
        dynamic = (f"{name}: its sizes are dynamic" for name in self.survey.dynamic)
        return [*self.survey.unsupported, *dynamic]


def choose_target(options: BuildOptions, listener: Listener) -> tuple[Target, Device | None]:
    flags, device = options.flags.of_target, None
    if options.target:
        target = named_target(options.target, flags, listener)
    else:
        target = (device := attach(options.device, flags, listener.warn)).target
    if options.threads and not target.threads:
        raise InputError(f"--threads: {target.id} is not a CPU")
    if options.profile and device and device.found.threads is None:
        raise InputError(
            f"--profile: IREE's {device.found.driver} driver has no profiler of the kind "
            "that it reads; local-sync and local-task have"
        )
    threads = options.threads or target.threads
    return replace(target, compiler=compiler_version(), threads=threads), device


def build(model: Model, target: Target, options: BuildOptions) -> Built:
    builder = _Builder(model, target, options, listener := model.listener)
    if not (plan := model.plan_for(target)):
        return builder.op_by_op()
    try:
        return builder.planned(plan)
    except TunerError as error:
        try:
            built = builder.op_by_op()
        except TunerError:
            raise error from None
        listener.warn(f"it is built op by op, since its plan failed: {error}")
        return built


def build_predicted(like: Built, target: Target) -> Path:
    """The module that the model would get if nothing were stored."""
    options = replace(like.options, accept="predicted")
    builder = _Builder(like.model, target, options, Listener(), uses_store=False)
    plan = like.model.plan if like.mlir.planned else None
    return (builder.planned(plan) if plan else builder.op_by_op()).module


@dataclass(frozen=True)
class _Builder:
    model: Model
    target: Target
    options: BuildOptions
    listener: Listener
    uses_store: bool = True

    def planned(self, plan: Plan) -> Built:
        convs = [conv for layer in plan.layers for conv in (layer.conv, *layer.unfused())]
        stored = self._stored(convs, [each.key for each in plan.subgraphs])
        unfused: dict[str, Knobs] = {}
        doubtful = [x.conv for x in plan.layers if _is_doubtful(stored.winners.get(x.conv.key))]
        for conv in doubtful:
            stored.winners.pop(conv.key, None)
        for layer in plan.layers:
            for key in (conv.key for conv in layer.unfused() if conv.key in stored.winners):
                unfused.setdefault(layer.conv.key, stored.winners[key].candidate.knobs)
        fixed = [x.conv for x in plan.layers if not x.dynamic and x.conv not in doubtful]
        guesses = self._guesses(fixed, stored, unfused)
        # Layers that a budget did not reach must not leave a tuned build behind a predicted one.
        is_tuned = bool(doubtful) or any(x.conv.key in stored.winners for x in plan.layers)
        unreached = {c.key: c for c in fixed if is_tuned and c.key not in stored.winners | guesses}
        predicted = [*doubtful, *unreached.values()]
        guesses |= self._guesses(predicted, replace(stored, is_open=False), {}, "predicted")
        # A layer with run-time sizes is predicted as it is lowered.
        dynamic, accept = (
            [x.conv for x in plan.layers if x.dynamic and x.conv not in doubtful],
            self.options.accept,
        )
        guesses |= self._guesses(
            dynamic, stored, {}, "nearest" if accept == "predicted" else accept
        )
        chosen = {key: Candidate(knobs) for key, knobs in unfused.items()}
        chosen |= {key: each.candidate for key, each in (guesses | stored.winners).items()}
        raced = {key: knobs for each in stored.choices for key, knobs in each.knobs.items()}
        # A user's own flags may change or export the weights.
        defer = not (self.options.flags.others or self.options.flags.spec)
        mlir, took = self.model.lowered(
            self.target, Kernels(chosen, raced, self._pins), defer=defer
        )
        layers = [ModelOp(x.conv, product=x.product) for x in plan.layers if not x.dynamic]
        names = [printable(f"{name!r:.200}") for name in plan.left_to_iree]
        survey = Survey(layers, [], {}, names, other_flops=plan.other_flops)
        outcomes = []
        for (conv, product), count in Counter(
            (x.conv, x.product) for x in plan.layers if x.dynamic
        ).items():
            winner, guess = stored.winners.get(conv.key), guesses.get(conv.key)
            bare = Outcome(conv, count, "no_winner", None, "", None, "none", product)
            if winner and conv.key in took:
                outcomes.append(replace(bare, status="applied", winner=winner, match="exact"))
            elif conv.key in took:
                outcomes.append(
                    replace(bare, status="unmeasured", match=guess.match if guess else "nearest")
                )
            elif winner or conv.key in unfused or accept == "predicted":
                outcomes.append(replace(bare, status="unmeasured", match="predicted"))
            else:
                outcomes.append(bare)
        built = self._built(mlir, survey, stored, guesses, plan.in_floats, outcomes)
        reported = [
            replace(x, status="no_winner", match="none") if x.conv.key in unreached else x
            for x in built.layers
        ]
        return replace(built, layers=reported)

    def op_by_op(self) -> Built:
        if self.model.precision:
            raise InputError(f"--precision: {self.model.path} has no plan that could be converted")
        mlir, target = self.model.imported, self.target
        survey = mlir.survey(target.flags, self.options.flags.beside(target))
        if survey.layers and survey.dumped == survey.layers:
            raise InputError(
                f"{mlir.origin}: is a dump of dispatches: compile the model that it came from "
                "instead, which takes the dump's winners"
            )
        if survey.dynamic:
            self.listener.warn(survey.left_dynamic)
        convs = [conv for layer in survey.layers for conv in layer.readings]
        stored = self._stored(convs)
        floats = [
            x.conv for x in survey.layers if survey.quantizes and not is_integer(x.conv.dtype)
        ]
        bare = [
            x.conv for x in survey.layers if not any(c.key in stored.winners for c in x.readings)
        ]
        names = [conv.name or conv.notation for conv in floats]
        return self._built(mlir, survey, stored, self._guesses(bare, stored, {}), names, [])

    @property
    def _pins(self) -> Pins:
        return Pins(winograd=self.options.winograd)

    def _stored(self, convs: list[Conv], subgraphs: Sequence[str] = ()) -> Stored:
        if not self.uses_store:
            return Stored(is_open=False)
        return stored_for(self.target, convs, self.options.winograd, self.listener, subgraphs)

    def _guesses(
        self,
        convs: list[Conv],
        stored: Stored,
        unfused: Mapping[str, Knobs],
        accept: Accept | None = None,
    ) -> dict[str, Guess]:
        chosen = accept or self.options.accept, self._pins, self.listener, unfused
        return guesses_for(self.target, convs, stored, *chosen, self.model.child)

    def _built(
        self,
        mlir: Mlir,
        survey: Survey,
        stored: Stored,
        guesses: Mapping[str, Guess],
        in_floats: list[str],
        dynamic: list[Outcome],
    ) -> Built:
        target, options, listener, won = self.target, self.options, self.listener, stored.winners
        if options.inputs:  # Refuses wrong ones before the compile.
            given_cases(
                self.model.arguments if mlir.from_onnx else survey.functions, options.inputs
            )
        if mlir.note:
            listener.note(mlir.note)
        module, layers = build_model(
            mlir, survey.layers, target, options.flags, won, stored.faults, guesses
        )
        layers += dynamic
        if in_floats:
            names = first_of([printable(f"{name!r:.100}") for name in in_floats], _MOST_NAMED)
            listener.warn(f"the model is quantized, but these nodes run in floats: {names}")
        if not (layers or survey.unsupported or survey.dynamic):
            listener.warn(f"{mlir.origin}: the model has no convolutions")
        for reason in survey.unsupported:
            listener.warn(f"no winner is possible for {reason}")
        for stand_in in filter(None, (layer.stand_in for layer in layers)):
            listener.warn(stand_in.warning)
        return Built(self.model, options, mlir, survey, module, layers)


def _is_doubtful(winner: Winner | None) -> bool:
    """IREE's default takes a predicted kernel's place only if it has beaten one for certain."""
    if not winner or winner.status != "default_wins":
        return False
    rivals = [each.timing.median_us for each in winner.finalists if each.knobs != DEFAULT.knobs]
    return not winner.settled or min(rivals, default=0) < MIN_GAIN * winner.best.median_us
