"""The implicit GEMM: a ring of tiles that `cp.async` fills ahead of `ldmatrix` and `mma.sync`.

In f32 each thread multiplies its own accumulators' rows and columns, four elements of K a step.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

from tuner_service.problem.dtypes import BYTES

from ..computation import PART, Output, Product
from ..epilogue import finish, multiply_add
from ..implicit_gemm import ImplicitGemm, Order
from ..indexing import Place, digits, forms_of, merged, tiles, vector_width
from ..ptx import VECTOR_BYTES, WARP, Number, Ptx, PtxKernel, vector
from ..unaligned import sum_each_element
from ..values import access
from .loader import FRAGMENT, Copy, Loader, Operand, Span

STEP_BYTES = 32
"""Bytes of K in one MMA."""
MMAS = {
    "f16": "m16n8k16.row.col.f32.f16.f16.f32",
    "bf16": "m16n8k16.row.col.f32.bf16.bf16.f32",
    "i8": "m16n8k32.row.col.s32.s8.s8.s32",
}

Sums = list[list[list[str]]]
"""A warp's accumulators: four registers for each MMA of each of its rows of MMAs."""


@dataclass(frozen=True)
class Tiling:
    tile_m: int
    tile_n: int
    tile_k: int
    subgroup_m_count: int
    subgroup_n_count: int
    stages: int
    split_k: int
    order: Order

    @property
    def threads(self) -> int:
        return WARP * self.subgroup_m_count * self.subgroup_n_count

    @property
    def warp_m(self) -> int:
        return self.tile_m // self.subgroup_m_count

    @property
    def warp_n(self) -> int:
        return self.tile_n // self.subgroup_n_count

    def stage_bytes(self, item_bytes: int) -> int:
        return (self.tile_m + self.tile_n) * self.tile_k * item_bytes


def multiply_kernel(gemm: ImplicitGemm, tiling: Tiling) -> PtxKernel:
    computation = gemm.computation
    ptx = PtxKernel(2 + len(computation.input_extras + computation.extras), tiling.threads)
    ptx.reserve(tiling.stages * tiling.stage_bytes(BYTES[computation.arrays[0].dtype]))
    # Otherwise ptxas spills a few registers to fit one more workgroup.
    ptx.directives.append(".minnctapersm 1")
    with ptx.if_unaligned():
        sum_each_element(ptx, computation, ptx.threads)
    for product in computation.products:
        counts = {
            "m": tiles(product.size(gemm.m), tiling.tile_m),
            "n": tiles(product.size(gemm.n), tiling.tile_n),
        }
        order = "mn" if tiling.order == "rows" else "nm"
        grid = {PART: tiling.split_k, "G": product.loops["G"]} | {s: counts[s] for s in order}
        with ptx.task(prod(grid.values())) as workgroup:
            place = dict.fromkeys(grid, 0) | digits(
                workgroup, {s: n for s, n in grid.items() if n != 1}
            )
            _Workgroup(ptx, gemm, tiling, product, place).write()
    return ptx


class _Workgroup:
    def __init__(
        self, ptx: PtxKernel, gemm: ImplicitGemm, tiling: Tiling, product: Product, at: Place
    ) -> None:
        self._ptx, self._gemm, self._tiling, self._product = ptx, gemm, tiling, product
        self._shared_place = {name: at[name] for name in (PART, "G")}
        self._rows = Span(product.sizes(gemm.m), at["m"] * tiling.tile_m, tiling.tile_m)
        self._columns = Span(product.sizes(gemm.n), at["n"] * tiling.tile_n, tiling.tile_n)
        warp = ptx.thread // WARP
        self._warp_row = warp // tiling.subgroup_n_count
        self._warp_column = warp % tiling.subgroup_n_count

    def write(self) -> None:
        ptx, tiling, product = self._ptx, self._tiling, self._product
        sums = [
            [[ptx.variable(0) for _ in range(4)] for _ in range(tiling.warp_n // 8)]
            for _ in range(tiling.warp_m // FRAGMENT)
        ]
        if product.size(self._gemm.k):
            self._multiply(sums)
        self._store(sums, self._gemm.computation.output(product.indices[2], product.loops))

    def _multiply(self, sums: Sums) -> None:
        ptx, gemm, tiling = self._ptx, self._gemm, self._tiling
        dtype, total = gemm.computation.arrays[0].dtype, self._product.size(gemm.k)
        share = tiles(tiles(total, tiling.tile_k), tiling.split_k) * tiling.tile_k
        depth = Span(self._product.sizes(gemm.k), self._shared_place[PART] * share, tiling.tile_k)
        loaders = [
            Loader(ptx, self._operand(gemm.sources[0], self._rows, depth), 0),
            Loader(
                ptx,
                self._operand(gemm.sources[1], self._columns, depth),
                tiling.tile_m * tiling.tile_k * BYTES[dtype],
            ),
        ]
        left = ptx.op("min.s32", depth.start * -1 + total, share)
        steps = tiling.tile_k * BYTES[dtype] // (STEP_BYTES if dtype in MMAS else VECTOR_BYTES)
        stage = tiling.stage_bytes(BYTES[dtype])
        shares = (self._warp_row, tiling.warp_m), (self._warp_column, tiling.warp_n)
        slots = [
            [
                (
                    loader,
                    loader.fragments(warp * size, size // FRAGMENT, step, loader is loaders[1]),
                )
                for loader, (warp, size) in zip(loaders, shares, strict=True)
            ]
            for step in range(steps)
        ]
        # Fragments are double-buffered: one set is loaded while the other is multiplied.
        held = [[[[ptx.new() for _ in range(4)] for _ in own] for _, own in slots[0]] for _ in "01"]

        def fetch(step: int, start: Number) -> None:
            for (loader, own), fragments in zip(slots[step], held[step % 2], strict=True):
                for registers, slot in zip(fragments, own, strict=True):
                    loader.load(registers, slot + start)

        def next_copies(start: Number) -> list[Copy]:
            remaining = ptx.read(left)
            ptx.do("sub.s32", left, left, tiling.tile_k)
            return [copy for loader in loaders for copy in loader.copies(start, remaining)]

        for ahead in range(tiling.stages - 1):
            for copy in next_copies(ahead * stage):
                copy()
            ptx.do("cp.async.commit_group")
        self._wait(tiling.stages - 2)
        fetch(0, 0)
        reading, writing = ptx.variable(0), ptx.variable((tiling.stages - 1) * stage)
        with ptx.loop(left, (1 - tiling.stages) * tiling.tile_k):
            start, copies = ptx.read(reading), next_copies(ptx.read(writing))
            for step in range(steps):
                if step == steps - 1:
                    # This tile's last fragments are in registers, so its stage is free to fill.
                    ptx.do("cp.async.commit_group")
                    self._wait(tiling.stages - 2)
                    ptx.do("mov.b32", writing, start)
                    wraps = ptx.pure("setp.eq.u32", start, (tiling.stages - 1) * stage, kind="p")
                    start = ptx.number("selp.b32", 0, start + stage, wraps)
                    ptx.do("mov.b32", reading, start)
                fetch((step + 1) % steps, start)
                for copy in copies[step :: steps - 1] if step < steps - 1 else ():
                    copy()
                _accumulate(ptx, dtype, sums, *held[step % 2])
        ptx.do("cp.async.wait_group", 0)

    def _operand(self, position: int, side: Span, depth: Span) -> Operand:
        gemm, product, group = self._gemm, self._product, self._shared_place["G"]
        view, pointer = gemm.computation.view(product, position), self._ptx.pointers[position]
        operand = Operand(pointer, view, product.loops, group, side, depth, gemm.along_k[position])
        extras = zip(self._ptx.pointers[2:], gemm.computation.input_views(product), strict=False)
        steps = gemm.computation.input_steps
        return operand if position else replace(operand, steps=steps, extras=list(extras))

    def _wait(self, pending: int) -> None:
        self._ptx.do("cp.async.wait_group", pending)
        self._ptx.barrier()

    def _store(self, sums: Sums, output: Output) -> None:
        """Through shared memory, as many rows at a time as fit, to give threads whole vectors."""
        ptx, tiling, lane = self._ptx, self._tiling, self._ptx.thread % WARP
        pitch = 4 * tiling.tile_n + 32
        count = len(sums)
        while count > 1 and count * FRAGMENT * tiling.subgroup_m_count * pitch > ptx.shared_bytes:
            count //= 2
        height = count * FRAGMENT
        ptx.reserve(height * tiling.subgroup_m_count * pitch)
        row = self._warp_row * height + lane // 4
        column = self._warp_column * tiling.warp_n + lane % 4 * 2
        for first in range(0, len(sums), count):
            ptx.barrier()
            for i, each_row in enumerate(sums[first : first + count]):
                for j, four in enumerate(each_row):
                    for half in range(2):
                        byte = (row + FRAGMENT * i + 8 * half) * pitch
                        byte += self._spread(row, column + 8 * j)
                        pair = vector(four[2 * half : 2 * half + 2])
                        ptx.do("st.shared.v2.b32", ptx.in_shared(byte), pair)
            ptx.barrier()
            self._write_rows(output, first * FRAGMENT, height, pitch)

    def _write_rows(self, output: Output, first: int, height: int, pitch: int) -> None:
        ptx, tiling, rows, columns = self._ptx, self._tiling, self._rows, self._columns
        forms = forms_of(output.views)
        row_loops, column_loops = merged(rows.loops, forms), merged(columns.loops, forms)
        width = min(vector_width(columns.loops, *output.views), tiling.warp_n // 2)
        across = min(tiling.tile_n // width, ptx.threads)
        down = ptx.threads // across
        for further in range(0, tiling.tile_n, across * width):
            column = ptx.thread % across * width + further
            place = self._shared_place | digits(columns.start + column, column_loops)
            present = columns.holds(ptx, column, None)
            for turn in ptx.repeat(height * tiling.subgroup_m_count // down):
                row = ptx.thread // across + turn * down
                items = [ptx.new() for _ in range(width)]
                for i in range(0, width, 4):
                    kind, operand = access(items[i : i + 4])
                    byte = row * pitch + self._spread(row, column + i)
                    ptx.do(f"ld.shared.{kind}", operand, ptx.in_shared(byte))
                own: Number = row
                if height < tiling.warp_m:
                    own = row // height * tiling.warp_m + row % height + first
                here = place | digits(rows.start + own, row_loops)
                along = next(reversed(column_loops), "G")
                finish(ptx, output, here, along, items, rows.holds(ptx, own, present))

    def _spread(self, row: Number, column: Number) -> Number:
        """An accumulator's byte in its row, swizzled to avoid bank conflicts."""
        # Eight lanes read 64 columns at once, which are two rows of a narrower tile.
        half = row if self._tiling.tile_n == 32 else column // 32
        return (column ^ half % 2 * 4) * 4


def _accumulate(
    ptx: Ptx, dtype: str, sums: Sums, lhs: Sequence[list[str]], rhs: Sequence[list[str]]
) -> None:
    if dtype not in MMAS:
        for k, (i, row), (j, column) in itertools.product(range(4), enumerate(lhs), enumerate(rhs)):
            multiply_add(ptx, sums[i // 2][j // 2][i % 2 * 2 + j % 2], row[k], column[k], dtype)
        return
    pairs = [fragment[i : i + 2] for fragment in rhs for i in (0, 2)]
    for j, pair in enumerate(pairs):
        # Back and forth, so that neighbours share an operand.
        for i in range(len(lhs))[:: -1 if j % 2 else 1]:
            total = vector(sums[i][j])
            ptx.do(f"mma.sync.aligned.{MMAS[dtype]}", total, vector(lhs[i]), vector(pair), total)
