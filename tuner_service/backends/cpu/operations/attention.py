"""Attention in one dispatch, a block of keys at a time, with an online softmax.

Vectors run along the queries. So the softmax never sums across lanes, and keys and values are
broadcast from wherever they lie. Only a block's queries and results are transposed.
"""

from collections.abc import Callable, Sequence
from itertools import product
from math import gcd
from typing import NamedTuple

from tuner_service.codegen.calls import Point
from tuner_service.codegen.table import Domains
from tuner_service.compiler.epilogue import LOG2_E, UNDERFLOW
from tuner_service.graph import ops
from tuner_service.graph.graph import Node
from tuner_service.problem.sizes import Size, is_at_most, nominal

from ..builder import Index, Pointer, Type
from ..host import Cpu
from ..microkernel import LINE, KLoop, Operand, accumulate, zero_tile
from .family import LOWEST, OperationFamily, OperationKernel

_STACK_ITEMS = 32 * 1024 // 4
"""IREE's limit. Its workgroup memory is larger, but absent where the caches' sizes are unknown."""
_MOST_KEYS, _MOST_ROWS, _UNROLL, _AHEAD = 96, 12, 4, 8
_PAGE, _LONG = 4096, 512
"""Bytes, and the keys that a run-time size is taken for."""


class _Strides(NamedTuple):
    """In elements; 0 broadcasts. A mask's tokens are the queries, and its features the keys."""

    batch: int
    head: int
    token: int
    feature: int


class Attention(OperationFamily[ops.Attention]):
    """A block has `vectors` of queries and `keys` keys. A register tile has `rows` of those.

    With `staged`, a head's keys and values are first copied side by side.
    """

    kinds, takes_rows = ops.Attention, True

    def __init__(self, node: Node, cpu: Cpu) -> None:
        super().__init__(node, cpu)
        sizes, strides = [], []
        for value, order in zip((*node.inputs, node.output), self.operation.orders, strict=True):
            shape, axes = value.shape, [order.index(axis) for axis in range(4)]
            sizes.append(ops.pick(shape, axes))
            strides.append([value.strides[at] if shape[at] != 1 else 0 for at in axes])
        strides[1][2:] = strides[1][:1:-1]
        self.q, self.k, self.v, *self.masks, self.result = (_Strides(*each) for each in strides)
        self.batch, self.heads, self.queries, self.depth = sizes[0]
        self.keys, self.value_depth = sizes[2][2:]

    def applies(self) -> bool:
        return all(each.feature == 1 for each in (self.q, self.result, *self.masks))

    def domains(self) -> Domains:
        cpu = self.cpu

        def rows(vectors: int) -> list[int]:
            return [min((cpu.registers - vectors - 2 + cpu.has_fma) // vectors, _MOST_ROWS)]

        def keys(vectors: int, rows: int) -> list[int]:
            taken = _padded(self.depth, cpu.lanes) + _padded(self.value_depth, cpu.lanes)
            free = _STACK_ITEMS // (vectors * cpu.lanes) - taken
            most = min(free - free % cpu.lanes, _MOST_KEYS)
            return [count for count in (most, most // 2) if count >= 2 * rows]

        workgroups = self.workgroup_counts()
        staged = [0, 1] if self.k.feature == self.v.feature == 1 else [0]
        tile: Domains = {"vectors": range(1, 5), "rows": rows, "keys": keys}
        return {**tile, "staged": staged, "workgroups": workgroups}

    def work(self, point: Point) -> float:
        rows, vectors = point["rows"], point["vectors"]
        loads = (rows + vectors) / (rows * vectors)
        queries = _padded(nominal(self.queries), vectors * self.cpu.lanes)
        reading = 4 / queries if point["staged"] else 0.15 * self._crowds_the_cache
        return queries * nominal(self.keys) * (1 + loads / 2 + 2 / point["keys"] + reading)

    @property
    def _crowds_the_cache(self) -> bool:
        """Rows that lie a multiple of some power of two apart use only a few of its sets."""
        if (pitch := nominal(self.v.token)) <= self.value_depth:
            return False
        row = max(gcd(4 * pitch, _PAGE), 4 * self.value_depth)
        return 2 * row * nominal(self.keys, _LONG) > self.cpu.l2 / 2

    def write(self, out: OperationKernel, y: Pointer, *inputs: Pointer) -> None:
        sizes = self.batch, self.heads, -(-self.queries // out.strip)
        with out.tasks(sizes, self.batch * self.heads * self.queries * self.keys * 8) as at:
            _QueryBlock(out, self, at).write(y, *inputs)


def _padded(size: int, unit: int) -> int:
    return size + -size % unit


class _QueryBlock:
    """Its queries, scores and accumulators lie on the stack, with a column for each query."""

    def __init__(self, out: OperationKernel, op: Attention, at: Sequence[Index]) -> None:
        self._out, self._op, self._at, self._width = out, op, at, out.strip
        self._k, self._v = op.k, op.v
        self._rows, self._vectors = out.point["rows"], out.point["vectors"]
        heights = {"q": op.depth, "scores": out.point["keys"], "sums": op.value_depth}
        self._queries, self._scores, self._sums = (
            out.stack(name, _padded(height, out.lanes) * out.strip)
            for name, height in heights.items()
        )
        # Scores are in powers of two, unless a mask near the lowest f32 would then overflow.
        self._unit = 1.0 if op.masks else LOG2_E

    def write(self, y: Pointer, *inputs: Pointer) -> None:
        out, op, vectors, (q, k, v, *masks) = self._out, self._op, self._vectors, inputs

        def keep_query(value: str, at: Index) -> None:
            out.store(out.mul(value, op.operation.scale * self._unit), self._queries + at)

        if out.point["staged"]:
            k, v = self._stage(k, v)
        self._load_transposed(op.q, q, op.depth, keep_query)
        zeros = [out.zeros(out.lanes)] * vectors
        with out.loop(0, _padded(op.value_depth, out.lanes)) as row:
            self._store_row(zeros, self._sums, row)
        rows = op.keys if is_at_most(op.keys, self._rows) else self._rows
        tiles = -(-op.keys // rows)
        blocks = -(-tiles // (out.point["keys"] // self._rows))

        def key_block(number: Index, state: list[str]) -> list[str]:
            start, end = (each * rows for each in out.share(number, blocks, tiles))
            count = out.precompute(out.min(end, op.keys) - start)
            self._score(
                self._token(self._k, k, start), self._token(self._v, v, start), start, count, rows
            )
            for mask, fills, values in zip(op.masks, op.operation.fills, masks, strict=True):
                self._mask_scores(mask, fills, values + start, count)
            rescale, state = self._softmax(count, state[:vectors], state[vectors:])
            self._add_values(self._token(self._v, v, start), count, rescale)
            return state

        maxima = [out.splat(LOWEST, Type("f32", out.lanes))] * vectors
        totals = out.fold((0, blocks), maxima + zeros, key_block)[vectors:]
        factors = [out.div(1, total) for total in totals]
        if op.operation.zeroes_nans:
            pairs = zip(totals, factors, strict=True)
            factors = [out.select(out.compare(total, "ogt", 0), f, 0) for total, f in pairs]
        if isinstance(op.keys, Size):  # The sum over no keys is 0.
            factors = out.choose(out.in_bounds((0, op.keys)), factors.copy, zeros)
        self._store_result(y, factors)

    def _stage(self, k: Pointer, v: Pointer) -> tuple[Pointer, Pointer]:
        """A workgroup copies a head's keys and values as it comes to that head."""
        out, op, (image, head, block) = self._out, self._op, self._at
        keys = out.scratch(op.keys * (op.depth + op.value_depth), "f32")
        values = keys + op.keys * op.depth

        def copy(strides: _Strides, source: Pointer, key: Index, into: Pointer, depth: int) -> None:
            row, at = self._token(strides, source, key), into + key * depth
            self._prefetch(strides, row, _AHEAD, 1, depth)
            out.strip_mine(depth, out.lanes, lambda i, n: out.store(out.load(row + i, n), at + i))

        blocks = -(-op.queries // out.strip)
        first, _ = out.share(out.workgroup, out.grid[0], op.batch * op.heads * blocks)
        done = out.times(out.times(image, op.heads) + head, blocks) + block - first
        with out.when(out.in_bounds((out.min(block, done), 1))), out.loop(0, op.keys) as key:
            copy(op.k, k, key, keys, op.depth)
            copy(op.v, v, key, values, op.value_depth)
        self._k, self._v = _Strides(0, 0, op.depth, 1), _Strides(0, 0, op.value_depth, 1)
        return keys, values

    def _score(self, keys: Pointer, ahead: Pointer, start: Index, count: Index, rows: int) -> None:
        out, op, queries = self._out, self._op, Operand(self._queries, width=self._width)

        unroll = _UNROLL if isinstance(op.depth, int) else 1

        def write(_: Index, first: Index, height: int) -> None:
            x = Operand(keys + first * self._k.token, self._k.token)
            loop = KLoop(op.depth, self._k.feature, self._width)
            self._prefetch(self._k, keys, first + rows, height, op.depth)
            self._prefetch(self._v, ahead, first, height, op.value_depth)
            tile = accumulate(
                out, zero_tile(out, height, self._vectors), x, queries, [loop], unroll
            )
            for i, values in enumerate(tile):
                self._store_row(values, self._scores, first + i)

        out.tiles(start, count, op.keys, rows, write)

    def _prefetch(
        self, strides: _Strides, start: Pointer, first: Index, tokens: int, depth: int
    ) -> None:
        """A head's rows lie too far apart for the hardware to."""
        base = self._out.base(start + first * strides.token)
        for token, line in product(range(tokens * (strides.feature == 1)), range(0, depth, LINE)):
            self._out.prefetch(base + token * strides.token + line)

    def _mask_scores(self, mask: _Strides, fills: bool, values: Pointer, count: Index) -> None:
        out = self._out

        def apply(value: str, at: Index) -> None:
            score = out.load(self._scores + at, out.lanes)
            filled = out.select(out.compare(value, "olt", 0), value, score) if fills else None
            out.store(filled or out.add(value, score), self._scores + at)

        if mask.token:
            self._load_transposed(mask, values, count, apply)
            return
        with out.loop(0, count) as row:
            value = out.load_repeated(self._token(mask, values, 0) + row, out.lanes)
            with out.loop(0, self._width, out.lanes) as column:
                apply(value, row * self._width + column)

    def _softmax(
        self, count: Index, earlier: list[str], totals: list[str]
    ) -> tuple[list[str], list[str]]:
        """Turns scores into weights. Gives the factors on earlier sums, and the new state."""
        out = self._out

        def raise_maxima(row: Index, maxima: list[str]) -> list[str]:
            return list(map(out.larger, self._load_row(self._scores, row), maxima))

        maxima = out.fold((0, count), earlier, raise_maxima)

        def exponentials(scores: Sequence[str]) -> list[str]:
            below = (out.mul(x, LOG2_E / self._unit) for x in map(out.sub, scores, maxima))
            return [out.exp2(out.clamp(x, UNDERFLOW, None)) for x in below]

        def weigh(row: Index, totals: list[str]) -> list[str]:
            weights = exponentials(self._load_row(self._scores, row))
            self._store_row(self._without_nans(weights), self._scores, row)
            return list(map(out.add, totals, weights))

        rescale = exponentials(earlier)
        totals = out.fold((0, count), list(map(out.mul, totals, rescale)), weigh)
        return self._without_nans(rescale), maxima + totals

    def _without_nans(self, weights: list[str]) -> list[str]:
        """With `zeroes_nans` only the totals keep a NaN, so that one in the values still shows."""
        out, zero = self._out, self._out.zeros(self._out.lanes)
        return (
            [out.larger(each, zero) for each in weights]
            if self._op.operation.zeroes_nans
            else weights
        )

    def _add_values(self, values: Pointer, count: Index, rescale: list[str]) -> None:
        out, op, weights = self._out, self._op, Operand(self._scores, width=self._width)
        rows = -(-op.value_depth // -(-op.value_depth // self._rows))
        with out.loop(0, op.value_depth, rows) as first:

            def write(height: int) -> None:
                earlier = (self._load_row(self._sums, first + i) for i in range(height))
                tile = [list(map(out.mul, row, rescale)) for row in earlier]
                x, loop = (
                    Operand(values + first * self._v.feature, self._v.feature),
                    KLoop(count, self._v.token, self._width),
                )
                for i, row in enumerate(accumulate(out, tile, x, weights, [loop])):
                    self._store_row(row, self._sums, first + i)

            out.peel(first, op.value_depth, rows, write)

    def _load_transposed(
        self, strides: _Strides, source: Pointer, count: Index, use: Callable[[str, Index], None]
    ) -> None:
        """`count` features of the block's queries. `use` gets each vector and its stack offset."""
        out, lanes = self._out, self._out.lanes
        with out.loop(0, self._width, lanes) as column, out.loop(0, count, lanes) as row:
            mask = out.first_lanes(count - row, lanes)
            starts = (self._query(strides, source, column + i) for i in range(lanes))
            rows = [out.load(start + row, lanes, mask) for start in starts]
            for i, value in enumerate(out.transpose(rows)):
                use(value, (row + i) * self._width + column)

    def _store_result(self, y: Pointer, factors: list[str]) -> None:
        out, depth, lanes = self._out, self._op.value_depth, self._out.lanes
        with out.loop(0, depth) as row:
            scaled = list(map(out.mul, self._load_row(self._sums, row), factors))
            self._store_row(scaled, self._sums, row)
        with out.loop(0, self._width, lanes) as column, out.loop(0, depth, lanes) as row:
            starts = (self._sums + (row + i) * self._width + column for i in range(lanes))
            mask = out.first_lanes(depth - row, lanes) if depth % lanes else None
            for i, value in enumerate(out.transpose([out.load(at, lanes) for at in starts])):
                out.store(value, self._query(self._op.result, y, column + i) + row, mask)

    def _token(self, strides: _Strides, tensor: Pointer, token: Index) -> Pointer:
        return (
            tensor
            + self._at[0] * strides.batch
            + self._at[1] * strides.head
            + token * strides.token
        )

    def _query(self, strides: _Strides, tensor: Pointer, column: Index) -> Pointer:
        """The last query stands in for those past the end."""
        query = self._out.min(self._at[2] * self._width + column, self._op.queries - 1)
        return self._token(strides, tensor, query)

    def _load_row(self, block: Pointer, row: Index) -> list[str]:
        start, lanes = block + row * self._width, self._out.lanes
        return [self._out.load(start + j * lanes, lanes) for j in range(self._vectors)]

    def _store_row(self, values: Sequence[str], block: Pointer, row: Index) -> None:
        for j, value in enumerate(values):
            self._out.store(value, block + row * self._width + j * self._out.lanes)
