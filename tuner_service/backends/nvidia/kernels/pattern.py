"""A match for all ops of an emitted problem, written from the IR that a spec meets.

IREE's own DAG matcher cannot follow a value into a body, and constants stand outside of theirs.
"""

from dataclasses import dataclass, replace
from typing import Any

from tuner_service.compiler.emit import emit
from tuner_service.compiler.emit.tensors import Tensor, TensorWriter
from tuner_service.compiler.inject import Site
from tuner_service.compiler.invoke import run_compiler
from tuner_service.compiler.matchers import OP, PARAM, VALUE, Proof
from tuner_service.compiler.reading import parse, producer, walk
from tuner_service.compiler.root import Root
from tuner_service.compiler.text import commas
from tuner_service.problem import Conv
from tuner_service.records import Target

_RESHAPES = ("tensor.expand_shape", "tensor.collapse_shape")
_CONSTANT = "arith.constant"


class _Unprovable(Exception):
    pass


@dataclass(frozen=True)
class Pattern:
    arguments: list[Tensor]
    """The two operands, after their own steps, and the epilogue's tensors."""
    result: Tensor
    text: str
    site: Site

    def prove(self, out: Proof) -> Site:
        out.lines(self.text)
        return self.site


def find_pattern(conv: Conv, root: Root, target: Target) -> Pattern | None:
    """None if the compiler has folded away an argument or the root op."""
    source = emit(replace(conv, input_ops=(), filter_ops=(), constant_filter=False))
    module = parse(run_compiler([*target.flags, "--compile-to=preprocessing"], source=source))
    ops = list(walk(module.operation))
    leaves = [_reshaped(op.result) for op in ops if op.name == "hal.tensor.import"]
    last = next(op for op in ops if op.name == "hal.tensor.export").operands[0]
    while reshape := producer(last, *_RESHAPES):
        last = reshape.operands[0]
    shapes = [[getattr(each.type, "shape", None) for each in op.operands] for op in ops]
    found = (op for op, own in zip(ops, shapes, strict=True) if own == [*map(list, root.shapes)])
    out = _Matcher(leaves)
    try:
        site = out.match(next(op for op in found if op.name.startswith("linalg.")), last)
    except (_Unprovable, StopIteration):
        return None
    arguments = [_tensor(f"%argument{i}", leaf) for i, leaf in enumerate(leaves)]
    return Pattern(arguments, _tensor("", last), out.text, site)


def _reshaped(value: Any) -> Any:
    users = [use.owner.operation for use in value.uses]
    return _reshaped(users[0].result) if len(users) == 1 and users[0].name in _RESHAPES else value


def _tensor(name: str, value: Any) -> Tensor:
    return Tensor(name, tuple(value.type.shape), str(value.type.element_type))


def _attributes(op: Any) -> str:
    names = (name for name in op.attributes if "memoized" not in name)
    return commas(f"{name} = {op.attributes[name]}" for name in names)


def _body(op: Any) -> Any:
    return op.regions[0].blocks[0]


class _Matcher(Proof, TensorWriter):
    def __init__(self, leaves: list[Any]) -> None:
        super().__init__()
        self._leaves = leaves
        self._handles: dict[Any, str] = {}
        self._bodies: list[tuple[Any, str]] = []

    def name(self) -> str:
        """Apart from those of the proof that takes this text in."""
        return f"{super().name()}_own"

    def match(self, root: Any, last: Any) -> Site:
        end = self._descend(root, last)
        self._op(last.owner.operation, end)
        if not all(leaf in self._handles for leaf in self._leaves):
            raise _Unprovable
        # Last, since it moves constants, after which no other entry could prove the same body.
        for op, handle in self._bodies:
            self._same_body(op, handle)
        return Site([self._handles[leaf] for leaf in self._leaves], end)

    def _descend(self, op: Any, last: Any) -> str:
        """Sums that something else reads too would be computed twice."""
        handle, function = "%op", op.parent
        while op.result != last:
            uses = list(op.result.uses)
            if len(uses) != 1:
                raise _Unprovable
            op, handle = uses[0].owner.operation, self.users(handle)
            self.count(handle, "eq", 1)
            if op.parent != function:
                op = op.parent
                handle = self.op(f"transform.get_parent_op {handle} : ({OP}) -> {OP}")
            self._is(op, handle)
        return handle

    def _is(self, op: Any, handle: str) -> None:
        filters = f"attributes {{{_attributes(op)}}} "
        if op.results:
            filters += f"filter_result_type = {op.result.type} "
        if op.operands:
            filters += f"filter_operand_types = [{commas(each.type for each in op.operands)}] "
        self.is_a(handle, op.name)
        query = f'transform.structured.match ops{{["{op.name}"]}} {filters}in {handle}'
        self.count(self.op(f"{query} : ({OP}) -> {OP}"), "eq", 1)
        if op.regions:
            self.count(self.within(handle, op.name), "eq", 1)

    def _op(self, op: Any, handle: str) -> None:
        self._is(op, handle)
        for position, value in enumerate(op.operands):
            self._value(value, handle, position)
        if op.regions and any(list(argument.uses) for argument in _body(op).arguments):
            self._bodies.append((op, handle))
        elif op.regions:
            *_, end = _body(op).operations
            self._op(end.operation, self._only(self.within(handle, end.operation.name)))

    def _only(self, handle: str) -> str:
        self.count(handle, "eq", 1)
        return handle

    def _value(self, value: Any, user: str, position: int) -> None:
        if value in self._handles:
            both = f"deduplicate {self._handles[value]}, {self.operand(user, position)}"
            found = self.op(f"transform.merge_handles {both} : {VALUE}")
            found = self.op(f"transform.num_associations {found} : ({VALUE}) -> {PARAM}")
            one = self.op(f"transform.param.constant 1 : i64 -> {PARAM}")
            self.line(f"transform.match.param.cmpi eq {found}, {one} : {PARAM}")
            return
        if not producer(value, _CONSTANT, "tensor.empty", "linalg.fill"):
            self._handles[value] = self.operand(user, position)
        if value not in self._leaves:
            op = value.owner.operation
            self._op(op, self.producer(user, position, op.name))

    def _same_body(self, op: Any, handle: str) -> None:
        """Each constant is cloned to just before its use, and then the bodies are compared."""
        block = _body(op)
        inner = [each.operation for each in block.operations]
        constants: dict[Any, tuple[int, int]] = {}
        for index, each in enumerate(inner):
            for position, value in enumerate(each.operands):
                if producer(value, _CONSTANT):
                    constants.setdefault(value, (index, position))
        if constants:
            every = self.op(f"transform.structured.match in {handle} : ({OP}) -> {OP}")
            parts = [self.name() for _ in range(len(inner) + 1)]
            types = commas([OP] * len(parts))
            self.line(f"{commas(parts)} = transform.split_handle {every} : ({OP}) -> ({types})")
            for value, (index, position) in constants.items():
                found = self.producer(parts[index], position, _CONSTANT, _attributes(value.owner))
                self.line(
                    f"{self.name()}, {self.name()} = transform.structured.fuse_into_containing_op "
                    f"{found} into {handle} : ({OP}, {OP}) -> ({OP}, {OP})"
                )
        with self.region(f"transform.iree.match.regions {handle} : {OP}"):
            _scalar_generic(self, block)


def _scalar_generic(out: TensorWriter, block: Any) -> None:
    *inputs, result = (Tensor(out.name(), (), str(each.type)) for each in block.arguments)
    out.line(f"^bb0({commas(f'{each.name}: {each.type}' for each in (*inputs, result))}):")

    def body(*items: str) -> str:
        names = dict(zip(block.arguments, items, strict=True))

        def written(value: Any) -> str:
            if value in names:
                return names[value]
            op = value.owner.operation
            operands, types = commas(map(written, op.operands)), commas(o.type for o in op.operands)
            return out.op(
                f'"{op.name}"({operands}) {{{_attributes(op)}}} : ({types}) -> {value.type}'
            )

        *ops, end = block.operations
        for op in ops:
            names[op.result] = written(op.result)
        return written(end.operands[0])

    out.map([(each, []) for each in inputs], result, body)
