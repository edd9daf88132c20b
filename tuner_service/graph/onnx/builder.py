"""Decides what becomes of each node: it is folded, kept, lowered to other nodes, or refused."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from math import prod
from typing import Any

import numpy as np

from tuner_service.problem.sizes import LONGEST, Dim, Size, maximum

from . import geometry
from .folding import folded, is_foldable
from .forms import TYPES, Forms, unread_attribute, unread_input
from .inference import results
from .iree_forms import IREE
from .opsets import without_defaults
from .tensors import Body, Builder, Call, Refusal, Tensor, numpy_type

Lowering = Callable[..., Tensor | Sequence[Tensor]]
"""Takes the builder, the node's inputs by place and its attributes by name. What its signature
does not name, it does not get: the node is refused. `count` is that of the results, and
`**window` stands for `geometry.WINDOW_ATTRIBUTES`."""

_BROADCASTING = (
    {"Add", "Sub", "Mul", "Div", "Mod", "Pow", "Min", "Max", "Where"}
    | {"Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"}
    | {"And", "Or", "Xor", "BitwiseAnd", "BitwiseOr", "BitwiseXor"}
)
_WIDER = {"f16": "f32", "bf16": "f32", "i1": "i32", "i8": "i32", "u8": "i32", "i16": "i32"}
_DEEPEST = 4
"""An op's lowering may need the op in a plainer form, but not for ever."""
_FOLDED_AS = {"f64": "f32", "u16": "i64", "u32": "i64", "u64": "i64"}
_MOST_GROWTH, _MOST_FOLDED = 2**24, 2**27
"""The elements that folding may add to a model's constants: in one node, and in all."""


class CheckingBuilder(Builder):
    def __init__(
        self,
        lowerings: Mapping[str, Lowering],
        defined: Callable[["CheckingBuilder", Call], Sequence[Tensor] | None],
        planned: Forms,
    ) -> None:
        """`defined` lowers a node by ONNX's own definition, if there is one."""
        super().__init__()
        self._lowerings, self._defined, self._planned = lowerings, defined, planned
        self._lowering: list[str] = []
        self.room = _MOST_FOLDED

    def add(
        self, op: str, inputs: Sequence[Any], attributes: Mapping[str, Any], count: int = 1
    ) -> Sequence[Tensor]:
        tensors = [each for each in inputs[op == "Where" :] if isinstance(each, Tensor)]
        like = tensors[0].dtype if tensors else "f32"
        given = [
            each if each is None else self.tensor(each, like if _is_like(op, each) else "")
            for each in inputs
        ]
        while given and given[-1] is None:
            given.pop()
        if not (given and given[0]):
            raise Refusal("the op is not supported")
        call = Call(op, tuple(given), without_defaults(op, attributes), count, self.name)
        if found := self._kept(call):
            return found
        if self._lowering.count(op) > _DEEPEST:
            raise Refusal(IREE[op].objection(call) if op in IREE else "it nests too deeply")
        self._lowering.append(op)
        try:
            return self._lowered(call)
        finally:
            self._lowering.pop()

    @contextmanager
    def nested(self) -> Iterator[list[Call]]:
        """Collects the nodes of an inner graph, all of which are IREE's."""
        outer = self.calls, self._planned
        self.calls, self._planned = [], {}
        try:
            yield self.calls
        finally:
            self.calls, self._planned = outer

    def loop(
        self, steps: Dim, states: Sequence[Tensor], step: Callable[..., Sequence[Tensor]]
    ) -> Sequence[Tensor]:
        types = [((), "i64"), ((), "i1"), *((each.shape, each.dtype) for each in states)]
        number, going, *old = inputs = tuple(Tensor(self, *each) for each in types)
        with self.nested() as calls:
            new = step(number, *old)
            if [(each.rank, each.dtype) for each in new] != [(t.rank, t.dtype) for t in old]:
                raise Refusal("a loop whose states change their rank or type is not supported")
            for one, other in zip(new, old, strict=True):
                for sizes in zip(one.shape, other.shape, strict=True):
                    self.require_equal(*sizes, "states that change their shape are not supported")
            new = [one.reshape(other.shape) for one, other in zip(new, old, strict=True)]
        body = Body(inputs, tuple(calls), (going, *new))
        given = self.tensor(maximum(steps, 0)), self.tensor(True), *states
        return self._keep(Call("Loop", given, {"body": body}, len(states), self.name))

    def _kept(self, call: Call) -> Sequence[Tensor] | None:
        constant = all(tensor.data is not None for tensor in call.given)
        plain = is_foldable(call.op) and not call.attributes and len(call.inputs) < 3
        if constant and plain and (known := self._folded(call, results(call))):
            return known
        # The planner's kernels are of no use for constants, but it reads their quantization.
        plans = not constant or call.op == "DequantizeLinear"
        for forms in self._planned if plans else {}, IREE:
            if call.op in forms and not forms[call.op].objection(call):
                return self._keep(call)
        # Constants may have types that no module has.
        form = IREE.get(call.op)
        if constant and form and not form.objection(_retyped(call, _FOLDED_AS)):
            return self._folded(call, results(call))
        return None

    def _keep(self, call: Call) -> Sequence[Tensor]:
        outputs = results(call)
        for tensor in outputs:
            if prod(tensor.fixed) > LONGEST:
                raise Refusal(
                    f"it needs a tensor of shape {list(tensor.shape)}, over the limit of "
                    f"{LONGEST:,} elements"
                )
        if known := self._folded(call, outputs):
            return known
        if odd := {tensor.dtype for tensor in outputs} - set(TYPES):
            raise Refusal(f"tensors of {min(odd)} are not supported")
        if call.op != "Reshape" and any(tensor.size == 0 for tensor in call.given):
            raise Refusal("an empty tensor is not supported")
        self.calls.append(replace(call, outputs=outputs))
        return outputs

    def _folded(self, call: Call, outputs: Sequence[Tensor]) -> Sequence[Tensor] | None:
        if all(tensor.is_static and tensor.size == 0 for tensor in outputs):
            return [self.tensor(np.empty(t.fixed, numpy_type(t.dtype))) for t in outputs]
        result, *others = outputs
        size, read = result.size, max(t.size if isinstance(t.size, int) else 0 for t in call.given)
        if others or not isinstance(size, int) or size > read + _MOST_GROWTH or size > self.room:
            return None
        if (data := folded(call, result)) is None:
            return None
        self.room -= size * data.flags.owndata
        return [Tensor(self, result.shape, result.dtype, data)]

    def _lowered(self, call: Call) -> Sequence[Tensor]:
        form = IREE.get(call.op)
        if call.op in _BROADCASTING and (inputs := self._broadcast(call)):
            return self.add(call.op, inputs, call.attributes)
        narrow, lowering = call.given[0].dtype, self._lowerings.get(call.op)
        wide = _WIDER.get(narrow, narrow)
        needs_width = form and narrow not in form.types and wide in form.types
        if form and needs_width and not (lowering and form.objection(_retyped(call, _WIDER))):
            widened = [t.cast(wide) if t and t.dtype == narrow else t for t in call.inputs]
            found = self.add(call.op, widened, call.attributes, call.count)
            return [each.cast(narrow) if each.dtype == wide else each for each in found]
        if lowering:
            return self._apply(lowering, call)
        if not form and (defined := self._defined(self, call)):
            return defined
        raise Refusal(form.objection(call) if form else "the op is not supported")

    def _broadcast(self, call: Call) -> list[Tensor] | None:
        """The inputs, if some have a dynamic size that may or may not be 1."""
        whole = geometry.broadcast(*(tensor.shape for tensor in call.given))
        inputs = []
        for x in call.given:
            own = zip(x.shape, whole[len(whole) - x.rank :], strict=True)
            inputs.append(x.expand([1 if size == 1 else full for size, full in own]))
        return inputs if inputs != call.given else None

    def _apply(self, lowering: Lowering, call: Call) -> Sequence[Tensor]:
        places, names = _reads(lowering)
        for name, value in call.attributes.items():
            if name not in names:
                raise Refusal(unread_attribute(name, value))
        if len(call.inputs) > places:
            raise Refusal(unread_input(len(call.inputs) - 1))
        count = {"count": call.count} if "count" in names else {}
        found = lowering(self, *call.inputs, **call.attributes, **count)
        found = [found] if isinstance(found, Tensor) else found
        if len(found) < call.count:
            raise Refusal(f"its output {call.count - 1} is not supported")
        return found


def _is_like(op: str, value: Any) -> bool:
    """Whether a plain number takes the type of the tensor beside it."""
    return isinstance(value, float) or (op in _BROADCASTING and isinstance(value, int | Size))


def _retyped(call: Call, types: Mapping[str, str]) -> Call:
    inputs = [t and replace(t, dtype=types.get(t.dtype, t.dtype)) for t in call.inputs]
    return replace(call, inputs=tuple(inputs))


@cache
def _reads(lowering: Lowering) -> tuple[float, set[str]]:
    """The most inputs, and the attributes."""
    parameters = inspect.signature(lowering).parameters.values()
    kinds = [each.kind for each in parameters]
    places = kinds.count(inspect.Parameter.POSITIONAL_OR_KEYWORD) - 1
    names = {each.name for each in parameters if each.kind == each.KEYWORD_ONLY}
    names.update(geometry.WINDOW_ATTRIBUTES if inspect.Parameter.VAR_KEYWORD in kinds else ())
    return np.inf if inspect.Parameter.VAR_POSITIONAL in kinds else places, names
