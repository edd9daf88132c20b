"""Has producers write a concatenation in place, and readers read a slice where it lies."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from math import prod

from tuner_service.graph.graph import Graph, Node, Rows, Value
from tuner_service.graph.ops import Attention, Concat, Expand, Reshape, Slice
from tuner_service.problem.sizes import is_static


class Placing:
    """A value that has a home lies in rows of that tensor, and has none of its own."""

    def __init__(self, graph: Graph, has_kernel: Callable[[Node], bool]) -> None:
        self._has_kernel, self._results = has_kernel, set(graph.outputs)
        self.homes: dict[Value, tuple[Value, Rows]] = {}
        self.nodes = [each for node in graph.nodes for each in self._in_parts(node)]
        self._producers = {value: node for node in self.nodes for value in node.outputs}
        self._readers = defaultdict[Value, list[Node]](list)
        for node in self.nodes:
            for value in node.inputs:
                self._readers[value].append(node)
        self._gone: set[Node] = set()
        for node in [node for node in self.nodes if node.outputs[0] in self.homes]:
            self._write_in_place(node)
        for node in self.nodes:
            if isinstance(node.op, Slice):
                self._read_in_place(node, node.op)
        self.nodes = [node for node in self.nodes if node not in self._gone]

    def placed(self, node: Node) -> Node:
        """As its kernel sees it."""
        inputs, outputs = (
            tuple(replace(v, rows=self.homes[v][1]) if v in self.homes else v for v in values)
            for values in (node.inputs, node.outputs)
        )
        return replace(node, inputs=inputs, outputs=outputs)

    def is_view(self, node: Node) -> bool:
        """IREE's own attention reads a slice in place, where a kernel of ours would copy it."""
        readers = self._readers[node.output] if isinstance(node.op, Slice) else []
        is_irees = (isinstance(x.op, Attention) and not self._has_kernel(x) for x in readers)
        return bool(readers) and all(is_irees) and node.output not in self.homes

    def _in_parts(self, node: Node) -> list[Node]:
        """A concatenation as a copy for each part. With one row, IREE places the parts itself."""
        if not isinstance(node.op, Concat):
            return [node]
        (axis,), whole, offset, copies = node.op.axes, node.output, 0, []
        for part in node.inputs:
            width, copy = prod(part.shape[axis:]), Value(part.shape, part.dtype)
            self.homes[copy] = whole, Rows(width, prod(whole.shape[axis:]), offset)
            copies.append(Node(Expand(), (part,), (copy,), node.name))
            offset += width
        # Around a constant part, IREE would copy the whole tensor in every call.
        is_ours = prod(whole.shape[:axis]) != 1 or any(x.data is not None for x in node.inputs)
        return copies if is_ours and all(map(self._works, copies)) else [node]

    def _write_in_place(self, copy: Node) -> None:
        source, (whole, rows) = copy.inputs[0], self.homes[copy.output]
        while (producer := self._producers.get(source)) and isinstance(producer.op, Reshape):
            source = producer.inputs[0]
        # A run-time pitch may not be known yet where the producer runs.
        if producer and source not in self.homes and is_static(rows):
            self._rehome(copy, source, whole, rows, producer)

    def _read_in_place(self, node: Node, op: Slice) -> None:
        (whole,), part = node.inputs, node.output
        cut = [axis for axis, size in enumerate(part.shape) if size != whole.shape[axis]]
        if len(cut) != 1 or set(op.step) != {1} or {whole, part} & self.homes.keys():
            return
        inner = prod(part.shape[cut[0] + 1 :])
        rows = Rows(*(each[cut[0]] * inner for each in (part.shape, whole.shape, op.start)))
        if whole.data is None and prod(whole.shape[: cut[0]]) != 1:
            self._rehome(node, part, whole, rows)

    def _rehome(self, copy: Node, value: Value, whole: Value, rows: Rows, *writers: Node) -> None:
        """Drops the copy, if all nodes around the value can do without it."""
        values = list(self._reshapes(value))
        readers = [node for each in values for node in self._readers[each] if node is not copy]
        self.homes |= dict.fromkeys(values, (whole, rows))
        views = {node for node in readers if isinstance(node.op, Reshape)}
        others = [*writers, *(node for node in readers if node not in views)]
        if self._results.isdisjoint(values) and all(map(self._works, others)):
            self._gone |= {copy, *views}
            return
        for each in values:
            del self.homes[each]

    def _reshapes(self, value: Value) -> Iterator[Value]:
        yield value
        for node in self._readers[value]:
            if isinstance(node.op, Reshape):
                yield from self._reshapes(node.output)

    def _works(self, node: Node) -> bool:
        """IREE would copy a tensor that one dispatch both reads and overwrites."""
        read, written = (
            {self.homes[value][0] for value in values if value in self.homes}
            for values in (node.inputs, node.outputs)
        )
        return len(node.outputs) == 1 and not read & written and self._has_kernel(self.placed(node))
