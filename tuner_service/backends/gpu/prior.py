"""How promising a tiling is: a weighted sum of the logarithms of what slows a kernel down."""

from typing import Any

import numpy as np

from .family import Column, Columns, repeats
from .gemm import Gemm
from .hardware import Gpu

# From benchmarks/gpu_prior.py.
WEIGHTS = {
    "padding": 6.3,
    "idle_units": 4.4,
    "global_traffic": 3.6,
    "shared_traffic": 5.2,
    "low_occupancy": 3.4,
    "shared_memory": 1.8,
    "registers": 2.1,
    "barriers": 3.7,
    "ragged_copies": 4.6,
    "uneven_simds": 0.4,
    "large_workgroup": 2.7,
}
SIMDS = 4
LOAD_BYTES = 16
_BOOKKEEPING_REGISTERS = 32


def shared_bytes(gemm: Gemm, rows: Columns) -> Column:
    items: Column = (rows["tile_m"] + rows["tile_n"]) * rows["tile_k"]
    return items * gemm.item_bytes


def sums_per_thread(rows: Columns) -> Column:
    sums: Column = rows["tile_m"] * rows["tile_n"] / rows["threads"]
    return sums


def registers(sums: Any, shared: Any, threads: Any) -> Any:
    """Of a thread. The next tiles wait in registers while this one is multiplied."""
    return (sums + shared / 2) / threads + _BOOKKEEPING_REGISTERS


def terms(gemm: Gemm, gpu: Gpu, rows: Columns, split_k: int) -> dict[str, Column]:
    """Each is a ratio from 1 up, or a multiple of one. `rows` has tiles and what they cover."""
    m, n, k, threads = (rows[name] for name in ("tile_m", "tile_n", "tile_k", "threads"))
    depth = gemm.bounds[gemm.k[-1]]
    covered = rows["covered_m"] * 1.0 * rows["covered_n"]
    workgroups = covered / (m * n) * gemm.size(gemm.batch) * split_k
    rounds = np.ceil(workgroups / gpu.card.units)
    shared, subgroups = shared_bytes(gemm, rows), threads / gpu.subgroup_size
    needed = registers(m * n, shared, threads)
    fitting = np.minimum(
        gpu.shared_bytes // shared, SIMDS * (gpu.card.registers // needed) // subgroups
    )
    resident = np.clip(fitting, 1, rounds) * subgroups / SIMDS
    load = threads * LOAD_BYTES / 2 / gemm.item_bytes
    copied = np.ceil(m * k / load) + np.ceil(n * k / load)
    return {
        "padding": covered / gemm.size([*gemm.m, *gemm.n]) * np.ceil(depth / k) * k / depth,
        "idle_units": rounds * gpu.card.units / workgroups,
        "global_traffic": 1 + 128 / m + 128 / n,
        "shared_traffic": 1 + 32 * (rows["subgroup_m_count"] / m + rows["subgroup_n_count"] / n),
        "low_occupancy": 1 + 2 / resident,
        "shared_memory": 1 + (2 * shared / gpu.shared_bytes) ** 2,
        "registers": 1 + (2 * needed / gpu.card.thread_registers) ** 4,
        "barriers": 1 + 64 / (k * gemm.item_bytes),
        "ragged_copies": copied * load / ((m + n) * k),
        "uneven_simds": np.ceil(subgroups / SIMDS) * np.minimum(SIMDS / subgroups, 1),
        "large_workgroup": 1 + (subgroups / 8) ** 2,
    }


def mma_cost(gemm: Gemm, gpu: Gpu, rows: Columns, split_k: int) -> Column:
    ratios = terms(gemm, gpu, rows, split_k)
    cost: Column = np.dot(list(WEIGHTS.values()), np.log([ratios[name] for name in WEIGHTS]))
    return cost


def split_cost(gemm: Gemm, split_k: int) -> float:
    """Each partial sum is written and read again, which takes as long as many products."""
    return 0 if split_k == 1 else 0.3 + 4 * float(np.log1p(256 / gemm.size(gemm.k)))


def varied(cost: Column, rows: Columns) -> Column:
    """A point moves back for each better one that is much like it."""
    tile = rows["tile_m"], rows["tile_n"]
    twins = repeats(cost, *tile, rows["tile_k"], rows["threads"], rows.get("mma_kind", tile[0]))
    moved: Column = cost + 0.3 * np.log1p(repeats(cost, *tile)) + 1.5 * np.log1p(twins)
    return moved
