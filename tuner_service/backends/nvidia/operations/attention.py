"""Attention on the tensor cores, a block of keys at a time, with a running softmax.

A warp has 16 queries. Its scores stay in registers, where their layout is that of the next
product's left operand. Each thread has two of the rows, which it shares with three neighbours.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from math import inf

from tuner_service.codegen.calls import Point
from tuner_service.codegen.table import Domains
from tuner_service.compiler.epilogue import LOG2_E
from tuner_service.graph import ops
from tuner_service.graph.graph import Node
from tuner_service.problem.sizes import divisor_of, nominal

from ..kernels.async_mma.kernel import MMAS
from ..kernels.async_mma.loader import FRAGMENT
from ..kernels.chip import Chip
from ..kernels.indexing import ONE, Place, View, digits, tiles, value
from ..kernels.ptx import VECTOR_BYTES, WARP, Number, vector
from ..kernels.values import literal, packed
from .family import LOWEST, OperationFamily, OperationKernel, Vector, view_of

_LANES = VECTOR_BYTES // 2
_MOST_DEPTH = 160

Tile = list[list[str]]
"""Four accumulators for each eight columns: two of the upper row, and two of the lower."""


class Attention(OperationFamily[ops.Attention]):
    kinds = ops.Attention

    def __init__(self, node: Node, chip: Chip) -> None:
        super().__init__(node, chip)
        masks = [("query", "key")] * len(self.operation.fills)
        axes = [("query", "depth"), ("depth", "key"), ("key", "value"), *masks, ("query", "value")]
        self.sizes: dict[str, int] = {}
        self.views: list[View] = []
        values = *node.inputs, node.output
        for each, order, own in zip(values, self.operation.orders, axes, strict=True):
            names = ops.pick(("batch", "head", *own), order)
            self.sizes = dict(zip(names, each.shape, strict=True)) | self.sizes
            index = {str(i): {name: 1} for i, name in enumerate(names) if each.shape[i] != 1}
            self.views.append(replace(view_of(each, self.sizes, index), bounds=()))
        self.dtype = node.output.dtype

    @classmethod
    def takes(cls, node: Node) -> bool:
        types = {each.dtype for each in (*node.inputs[:3], *node.outputs)}
        return super().takes(node) and len(types) == 1 and types <= MMAS.keys()

    def applies(self) -> bool:
        return max(self.sizes["depth"], self.sizes["value"]) <= _MOST_DEPTH

    def domains(self) -> Domains:
        return {"threads": (64, 128, 256), "keys": (16, 32, 64)}

    def is_legal(self, point: Point) -> bool:
        return self.shared_map(point)[-1] <= self.chip.shared_bytes

    def cost(self, point: Point) -> float:
        """Padded products, a copy of the keys for each workgroup, and a barrier for each block."""
        sizes, rows = {name: nominal(n) for name, n in self.sizes.items()}, point["threads"] // 2
        workgroups = sizes["batch"] * sizes["head"] * tiles(sizes["query"], rows)
        depth, blocks = sizes["depth"] + sizes["value"], tiles(sizes["key"], point["keys"])
        block = point["keys"] * depth * (max(rows, 64) / 512 + 1 / 16) + 150
        return tiles(workgroups, self.chip.units) * blocks * block

    def pitch(self, loop: str) -> int:
        """Bytes of a row in shared memory. An odd count of vectors avoids bank conflicts."""
        return 2 * FRAGMENT * tiles(self.sizes[loop], FRAGMENT) + VECTOR_BYTES

    def shared_map(self, point: Point) -> tuple[int, int, int]:
        """Where the keys start after the queries, the size of one of two stages, and the end."""
        first = point["threads"] // 2 * self.pitch("depth")
        stage = point["keys"] * (self.pitch("depth") + self.pitch("value"))
        return first, stage, first + 2 * stage

    def write(self, out: OperationKernel, point: Point) -> None:
        grid = {name: self.sizes[name] for name in ("batch", "head")}
        grid["query"] = tiles(self.sizes["query"], out.threads // 2)
        out.reserve(self.shared_map(point)[-1])
        with out.task(grid["batch"] * grid["head"] * grid["query"]) as workgroup:
            _Queries(out, self, point, digits(workgroup, grid)).write()


class _Queries:
    def __init__(self, out: OperationKernel, op: Attention, point: Point, place: Place) -> None:
        self._out, self._op, self._keys, self._place = out, op, point["keys"], place
        self._first, self._stage, _ = op.shared_map(point)
        self._lane, self._row = out.thread % WARP, out.thread // WARP * FRAGMENT
        self._top = place["query"] * (out.threads // 2)

    def write(self) -> None:
        out, op, lane = self._out, self._op, self._lane
        self._copy(0, "query", self._top, out.threads // 2, "depth", 0)
        self._copy_block(0, self._first)
        self._wait()
        start = (self._row + lane % FRAGMENT) * op.pitch("depth") + lane // FRAGMENT * VECTOR_BYTES
        queries = [self._matrices(start + 2 * k) for k in range(0, op.sizes["depth"], FRAGMENT)]
        sums = [
            [out.variable(0) for _ in range(4)] for _ in range(0, op.pitch("value") // 2 - 8, 8)
        ]
        maxima, totals = ([out.variable(literal(x, "f32")) for _ in "01"] for x in (LOWEST, 0))
        left, reading = out.variable(op.sizes["key"]), out.variable(self._first)
        with out.loop(left, 0):
            key, stage = out.read(left) * -1 + op.sizes["key"], out.read(reading)
            following = stage * -1 + (2 * self._first + self._stage)
            self._copy_block(key + self._keys, following)
            scores = self._masked(self._scores(queries, stage), key)
            weights = self._softmax(scores, maxima, totals, sums)
            self._add_values(weights, stage + self._keys * op.pitch("depth"), sums)
            self._wait()
            out.do("mov.b32", reading, following)
            out.do("sub.s32", left, left, self._keys)
        self._store(sums, totals)

    def _scores(self, queries: Tile, stage: Number) -> Tile:
        out, lane, pitch = self._out, self._lane, self._op.pitch("depth")
        scores = [[out.variable(0) for _ in range(4)] for _ in range(0, self._keys, 8)]
        start = stage + (lane % 8 + lane // FRAGMENT * 8) * pitch + lane // 8 % 2 * VECTOR_BYTES
        for k, query in enumerate(queries):
            for j in range(0, len(scores), 2):
                keys = self._matrices(start + 8 * j * pitch + 2 * FRAGMENT * k)
                self._multiply(scores[j : j + 2], query, keys)
        return scores

    def _masked(self, scores: Tile, first: Number) -> Tile:
        out, op, result = self._out, self._op, Tile()
        for j, four in enumerate(scores):
            result.append([])
            for i, product in enumerate(four):
                key, query = first + self._lane % 4 * 2 + (8 * j + i % 2), self._query(i // 2)
                score, exists = (
                    out.math.mul(product, op.operation.scale),
                    out.below(key, op.sizes["key"]),
                )
                when = out.below(query, op.sizes["query"], exists)
                at = Vector(self._place | {"query": query, "key": key}, "key", 1, when)
                for position, fills in enumerate(op.operation.fills, 3):
                    [mask] = out.fetch(position, op.views[position], at)
                    if fills:
                        is_hidden = out.op("setp.lt.f32", mask, literal(0, "f32"), kind="p")
                        score = out.op("selp.b32", mask, score, is_hidden)
                    else:
                        score = out.math.add(score, mask)
                result[-1].append(out.op("selp.b32", score, literal(-inf, "f32"), exists))
        return result

    def _softmax(self, scores: Tile, maxima: list[str], totals: list[str], sums: Tile) -> Tile:
        """Gives the weights, and rescales what was summed under earlier maxima."""
        out, weights = self._out, [list(four) for four in scores]

        def exponential(score: str, most: str) -> str:
            return out.math.exp2(out.math.mul(out.op("sub.rn.f32", score, most), LOG2_E))

        def without_nan(weight: str) -> str:
            """With `zeroes_nans` only the totals keep a NaN, so one in the values still shows."""
            zero = literal(0, "f32")
            return out.op("max.f32", weight, zero) if self._op.operation.zeroes_nans else weight

        for row, (earlier, total) in enumerate(zip(maxima, totals, strict=True)):
            cells = [(four, 2 * row + i) for four in weights for i in range(2)]
            most = reduce(partial(out.op, "max.f32"), (four[i] for four, i in cells), earlier)
            rescale = exponential(earlier, most := self._over_row("max.f32", most))
            out.do("mov.b32", earlier, most)
            out.do("mul.rn.f32", total, total, rescale)
            for four, i in cells:
                out.do("add.rn.f32", total, total, weight := exponential(four[i], most))
                four[i] = without_nan(weight)
            factor = without_nan(rescale)
            for each in (four[2 * row + i] for four in sums for i in range(2)):
                out.do("mul.rn.f32", each, each, factor)
        return weights

    def _add_values(self, weights: Tile, values: Number, sums: Tile) -> None:
        lane, pitch = self._lane, self._op.pitch("value")
        start = values + lane % FRAGMENT * pitch + lane // FRAGMENT * VECTOR_BYTES
        for k in range(0, len(weights), 2):
            left = packed(self._out, weights[k] + weights[k + 1], self._op.dtype)
            for j in range(0, len(sums), 2):
                right = self._matrices(start + 8 * k * pitch + j * VECTOR_BYTES, ".trans")
                self._multiply(sums[j : j + 2], left, right)

    def _store(self, sums: Tile, totals: Sequence[str]) -> None:
        out, op, depth = self._out, self._op, self._op.sizes["value"]
        for row, part in enumerate(totals):
            factor = out.op("rcp.rn.f32", total := self._over_row("add.f32", part))
            if op.operation.zeroes_nans:
                has_any = out.op("setp.gt.f32", total, literal(0, "f32"), kind="p")
                factor = out.op("selp.b32", factor, 0, has_any)
            # The sum over no keys is 0.
            factor = out.op("selp.b32", factor, 0, out.below(out.held(0), op.sizes["key"]))
            present, width = out.below(self._query(row), op.sizes["query"]), 2 - depth % 2
            for column in (first + i for first in range(0, depth, 8) for i in range(0, 2, width)):
                own = self._lane % 4 * 2 + column
                place = self._place | {"query": self._query(row), "value": own}
                pair = sums[column // 8][2 * row + column % 8 :][:width]
                at = Vector(place, "value", width, out.below(own, depth, present))
                out.put(op.views[-1], at, [out.math.mul(item, factor) for item in pair])

    def _copy_block(self, key: Number, stage: Number) -> None:
        self._copy(1, "key", key, self._keys, "depth", stage)
        self._copy(2, "key", key, self._keys, "value", stage + self._keys * self._op.pitch("depth"))

    def _copy(
        self, position: int, rows: str, first: Number, count: int, along: str, to: Number
    ) -> None:
        """Into shared memory, with zeros past either end."""
        out, view, sizes = self._out, self._op.views[position], self._op.sizes
        others = [sizes[along], *(c for name, c in view.offset.items() if name != along)]
        in_vectors = view.offset.get(along) == 1 and not any(divisor_of(n) % _LANES for n in others)
        width = _LANES if in_vectors and out.is_aligned else 1
        box = {rows: count, along: (self._op.pitch(along) // 2 - _LANES) // width}
        for turn in out.repeat(tiles(count * box[along], out.threads)):
            number = out.thread + turn * out.threads
            local, when = digits(number, box), out.below(number, count * box[along])
            place = self._place | {rows: first + local[rows], along: local[along] * width, ONE: 1}
            real = out.below(place[rows], sizes[rows], out.below(place[along], sizes[along], when))
            source = out.at(out.pointers[position], value(view.offset, place), 2)
            slot = out.in_shared(to + local[rows] * self._op.pitch(along) + place[along] * 2)
            if width == 1:
                out.do("ld.global.nc.u16", item := out.variable(0), source, when=real)
                out.do("st.shared.u16", slot, item, when=when)
            else:
                skip = out.pure("not.pred", real, kind="p")
                out.do("cp.async.cg.shared.global", slot, source, VECTOR_BYTES, skip, when=when)

    def _wait(self) -> None:
        self._out.do("cp.async.wait_all")
        self._out.barrier()

    def _query(self, row: int) -> Number:
        return self._top + self._row + self._lane // 4 + 8 * row

    def _over_row(self, combine: str, item: str) -> str:
        for distance in 1, 2:
            other = self._out.op("shfl.sync.bfly.b32", item, distance, WARP - 1, -1)
            item = self._out.op(combine, item, other)
        return item

    def _matrices(self, byte: Number, turned: str = "") -> list[str]:
        four, name = [self._out.new() for _ in range(4)], f"ldmatrix.sync.aligned.m8n8.x4{turned}"
        self._out.do(f"{name}.shared.b16", vector(four), self._out.in_shared(byte))
        return four

    def _multiply(self, sums: Tile, left: Sequence[str], right: Sequence[str]) -> None:
        for half, four in enumerate(sums):
            operands = vector(four), vector(left), vector(right[2 * half :][:2]), vector(four)
            self._out.do(f"mma.sync.aligned.{MMAS[self._op.dtype]}", *operands)
