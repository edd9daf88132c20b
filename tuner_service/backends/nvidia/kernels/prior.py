"""How promising a point is: a weighted sum of estimated cycles. The weights are not fitted."""

from dataclasses import dataclass
from functools import cached_property
from math import gcd, prod

from tuner_service.problem.dtypes import BYTES

from .computation import Computation
from .depthwise import Patch, groups_per_workgroup
from .guards import guards
from .indexing import merged, tiles
from .multiply import STEP_BYTES, Tiling
from .plan import Plan
from .ptx import VECTOR_BYTES, WARP

# Below one for what overlaps with the arithmetic.
WEIGHTS = {
    "arithmetic": 1.0,
    "shared_traffic": 0.4,
    "global_traffic": 0.5,
    "load_latency": 0.35,
    "barriers": 1.0,
    "start_and_end": 0.7,
    "stores": 0.8,
    "finish": 1.0,
}
_KB = 1024
_SHARED_BYTES = dict.fromkeys(("sm_80", "sm_87"), 163 * _KB)
_SHARED_BYTES |= dict.fromkeys(("sm_90", "sm_100", "sm_103", "sm_110"), 227 * _KB)
_LEAST_SHARED_BYTES = 99 * _KB
_REGISTERS = 65536
_OTHER_REGISTERS = 32
_SCHEDULERS = 4
# Of one multiprocessor, in a cycle.
_MMA_BYTES = 2048
_SHARED_RATE = 128
_GLOBAL_RATE = 32
# In cycles.
_LOAD = 600
_BARRIER = 40
_LAUNCH = 3000


@dataclass(frozen=True)
class Chip:
    arch: str
    units: int

    @property
    def shared_bytes(self) -> int:
        """The most that a workgroup may have. Each takes a further KB of its multiprocessor."""
        return _SHARED_BYTES.get(self.arch, _LEAST_SHARED_BYTES)

    def resident(self, threads: int, registers: int, shared_bytes: int) -> int:
        by_memory = (self.shared_bytes + _KB) // (shared_bytes + _KB)
        return max(min(by_memory, _REGISTERS // (threads * registers), 1536 // threads, 16), 1)


def cost(terms: dict[str, float]) -> float:
    return sum(WEIGHTS[name] * cycles for name, cycles in terms.items())


@dataclass(frozen=True)
class MultiplyPrior:
    plan: Plan
    chip: Chip

    @cached_property
    def shapes(self) -> list[tuple[int, ...]]:
        """Groups, M, N and K of each product."""
        sides = "G", self.plan.m, self.plan.n, self.plan.k
        return [tuple(map(each.size, sides)) for each in self.plan.computation.products]

    @cached_property
    def item_bytes(self) -> int:
        return BYTES[self.plan.computation.arrays[0].dtype]

    def workgroups(self, tile_m: int, tile_n: int) -> list[int]:
        return [g * tiles(m, tile_m) * tiles(n, tile_n) for g, m, n, _ in self.shapes]

    def registers(self, tiling: Tiling) -> int:
        """Sums, two sets of fragments, and each copy's own address and guards."""
        held = tiling.warp_m * tiling.warp_n // WARP + (tiling.warp_m + tiling.warp_n) // 2
        for tile, (run, words) in zip((tiling.tile_m, tiling.tile_n), self._sides, strict=True):
            copies = tile * tiling.tile_k * self.item_bytes // VECTOR_BYTES // tiling.threads
            # The others' addresses are held too, for a moment.
            held += ((2 if run % tile else 0) + words) * copies + copies // 4
        # Each MMA step reads both operands from addresses of its own.
        return held + 2 * tiling.tile_k * self.item_bytes // STEP_BYTES + _OTHER_REGISTERS

    @cached_property
    def _sides(self) -> list[tuple[int, int]]:
        """What divides the innermost loop of each side in all products, and its guards' words."""
        plan, found = self.plan, []
        for position, side in zip(plan.sources, (plan.m, plan.n), strict=True):
            run = words = 0
            for each in plan.computation.products:
                view = plan.computation.view(each, position)
                run = gcd(run, [1, *merged(each.sizes(side), view.forms).values()][-1])
                words = max(words, len(guards(view, each.loops, each.sizes(plan.k))))
            found.append((run, words))
        return found

    def terms(self, tiling: Tiling) -> dict[str, float]:
        """For the busiest multiprocessor. Padding counts, since tiles and steps are rounded up."""
        m, n, parts, chip = tiling.tile_m, tiling.tile_n, tiling.split_k, self.chip
        counts, result = self.workgroups(m, n), self.plan.computation.arrays[2]
        lengths = [tiles(tiles(shape[3], tiling.tile_k), parts) for shape in self.shapes]
        steps = sum(map(prod, zip(counts, lengths, strict=True))) / sum(counts)
        rounds = tiles(sum(counts) * parts, chip.units)
        stage, depth = tiling.stage_bytes(self.item_bytes), tiling.tile_k * self.item_bytes
        registers = self.registers(tiling)
        resident = min(chip.resident(tiling.threads, registers, tiling.stages * stage), rounds)
        waves, turns = tiles(rounds, resident), max(rounds * steps, lengths[0])
        # A scheduler with one warp idles whenever that warp waits.
        warps = resident * tiling.threads / WARP / _SCHEDULERS
        busy = min(warps, 1) * (0.85 if warps < 2 else 1)
        fragments = m * tiling.subgroup_n_count + n * tiling.subgroup_m_count
        item = 4 if parts > 1 else BYTES[result.dtype] / self.plan.store_share
        return {
            "arithmetic": turns * m * n * depth / _MMA_BYTES / busy,
            "shared_traffic": turns * (stage + fragments * depth) / _SHARED_RATE,
            "global_traffic": turns * stage / _GLOBAL_RATE,
            "load_latency": waves * steps * _LOAD / (tiling.stages - 1.5),
            "barriers": waves * steps * _BARRIER,
            "start_and_end": waves * (2 * _LOAD + 20 * tiling.stages + m * n * 4 / tiling.threads),
            "stores": (rounds + waves) / 2 * m * n * item / _GLOBAL_RATE,
            "finish": (parts > 1)
            * (_LAUNCH + parts * (20 + 4 * result.size / chip.units / _GLOBAL_RATE)),
        }


def depthwise_terms(computation: Computation, patch: Patch, chip: Chip) -> dict[str, float]:
    """Those of its first product, which has the most taps."""
    loops, width = computation.products[0].loops, patch.thread_channels
    index, groups = computation.products[0].indices[0], groups_per_workgroup(computation)
    shape = {axis: patch.extent(axis) for axis in "DHW" if axis in loops}
    sums, taps = prod(shape.values()), prod(loops[axis.lower()] for axis in shape)
    loads = prod(
        min(size * loops[a.lower()], (size - 1) * index[a][a] + loops[a.lower()])
        for a, size in shape.items()
    )
    patches = loops["N"] * prod(tiles(loops[axis], size) for axis, size in shape.items())
    workgroups = tiles(patches, patch.threads * width // groups) * tiles(loops["G"], groups)
    rounds, item = tiles(workgroups, chip.units), BYTES[computation.arrays[0].dtype]
    registers = patch_registers(computation, patch)
    waves = tiles(rounds, chip.resident(patch.threads, registers, 0))
    threads = rounds * patch.threads
    return {
        "arithmetic": threads * (width * (sums * (taps + 1) + loads) + 10 * loads + 150) / 128,
        "shared_traffic": threads * taps * width / _SHARED_RATE,
        "global_traffic": threads * loads * 16 / _SHARED_RATE,
        "start_and_end": waves * 2 * _LOAD,
        "stores": threads * sums * width * item / _GLOBAL_RATE,
    }


def patch_registers(computation: Computation, patch: Patch) -> int:
    """For the sums, the filter's rows that are in use, and a row of inputs."""
    first = computation.products[0]
    rows, columns = min(patch.thread_h, first.loops.get("h", 1)), first.loops["w"]
    inputs = (patch.thread_w - 1) * first.indices[0]["W"]["W"] + columns
    held = patch.thread_h * patch.thread_w + rows * columns + inputs / 2
    return int(held * patch.thread_channels) + 32
