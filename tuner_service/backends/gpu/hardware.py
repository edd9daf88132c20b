"""What a target can do, by IREE's own description of it and its vendor's `Card`."""

from dataclasses import dataclass
from typing import Any

import iree.compiler  # noqa: F401  Waits for a thread that is still registering the dialects.
from iree.compiler.dialects import iree_gpu

from tuner_service.compiler.dispatches import Dispatch

from .card import Card
from .gemm import Gemm


@dataclass(frozen=True)
class Mma:
    name: str
    m: int
    n: int
    k: int
    attribute: Any


@dataclass(frozen=True)
class Gpu:
    card: Card
    subgroup_size: int
    max_threads: int
    max_sizes: tuple[int, ...]
    shared_bytes: int
    mmas: tuple[Mma, ...]
    """The intrinsics for the op's element types."""

    def stores_wrongly(self, gemm: Gemm) -> bool:
        """Whether IREE miscompiles this GEMM's stores on the matrix unit."""
        return self.card.mma_sync and gemm.is_transposed


def describe_gpu(dispatch: Dispatch, card: Card) -> Gpu:
    variant = dispatch.ancestor("hal.executable.variant")
    info = iree_gpu.TargetInfo.get_gpu_target_info(variant.attributes["target"])
    return Gpu(
        card=card,
        subgroup_size=info.subgroup_size_choices[0],
        max_threads=info.max_thread_count_per_workgroup,
        max_sizes=tuple(info.max_workgroup_sizes),
        shared_bytes=card.shared_bytes or info.max_workgroup_memory_bytes,
        mmas=() if card.mma_missing else tuple(_mmas(info.mma_intrinsics, dispatch)),
    )


def _mmas(intrinsics: list[Any], dispatch: Dispatch) -> list[Mma]:
    found = []
    for intrinsic in intrinsics:
        if isinstance(intrinsic, iree_gpu.MMAIntrinsic) and is_plain(intrinsic.name):
            attribute = iree_gpu.MMAAttr.get(intrinsic, ctx=dispatch.module.context)
            if list(map(str, attribute.abc_element_types)) == dispatch.dtypes:
                m, n, k = attribute.mnk_shape
                found.append(Mma(intrinsic.name, m, n, k, attribute))
    return found


def is_plain(name: str) -> bool:
    """A block intrinsic has a fourth size, and NV_WMMA has no layout to distribute."""
    return name.count("x") == 2 and not name.startswith("NV_WMMA")
