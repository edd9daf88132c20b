"""Which loops index which operand axes. IREE's known faults depend on this alone."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Self

from tuner_service.compiler.root import Root
from tuner_service.records import Target

from .card import DGRAD_FLAG

_LARGE_PRODUCT = 384


@dataclass(frozen=True)
class Nest:
    x: Sequence[Sequence[str]]
    """For each axis its loop, or a window's position and tap."""
    w: Sequence[str]
    y: Sequence[str]
    scaled: Collection[str]
    """The loops with a stride or a dilation."""

    @classmethod
    def of(cls, root: Root) -> Self:
        """After IREE has folded the unit loops."""
        x, w, y = (
            [kept for index in each if (kept := [i for i in index if root.loops[i] > 1])]
            for each in root.indices
        )
        scaled = [loop for index in root.indices[0] for loop, step in index.items() if step > 1]
        return cls(x, [axis[0] for axis in w], [axis[0] for axis in y], scaled)

    @cached_property
    def windows(self) -> dict[str, str]:
        """The tap of each position."""
        pairs = (axis if axis[0] in self.y else axis[::-1] for axis in self.x if len(axis) == 2)
        return {pair[0]: pair[1] for pair in pairs}

    @cached_property
    def channels(self) -> list[str]:
        """The reduction loops that are not filter taps."""
        return [axis[0] for axis in self.x if len(axis) == 1 and axis[0] not in self.y]

    @cached_property
    def sides(self) -> tuple[list[str], list[str]]:
        """M and N of the product. An implicit GEMM starts with the filter if its channels lead."""
        of_x = [loop for loop in self.y if loop not in self.w]
        of_w = [loop for loop in self.y if not any(loop in axis for axis in self.x)]
        first = min(map(self.y.index, self.windows), default=0)
        return (of_w, of_x) if of_w and self.y.index(of_w[-1]) < first else (of_x, of_w)

    @property
    def is_product(self) -> bool:
        return all(self.sides) and bool(self.channels or self.windows)

    @property
    def is_transposed(self) -> bool:
        m, n = self.sides
        return self.is_product and self.y.index(m[-1]) > self.y.index(n[-1])

    @property
    def mixes_sums(self) -> bool:
        """im2col lays out the channels and then the taps, and reads that in the filter's order."""
        runs: list[list[str]] = []
        for loop in self._gathered:
            if loop in self.y:
                runs.append([])
            elif runs and runs[-1] and self.w.index(loop) == self.w.index(runs[-1][-1]) + 1:
                runs[-1].append(loop)
            else:
                runs.append([loop])
        runs.sort(key=lambda run: not set(run) <= set(self.channels))
        laid_out = [loop for run in runs for loop in run]
        mixed = laid_out != [loop for loop in self.w if loop not in self.y]
        return mixed and self.is_product and bool(self.windows)

    @property
    def dilated_tap(self) -> str | None:
        """The dilated tap loop of the input's innermost axis, which im2col reads as contiguous."""
        taps = set(self.windows.values()) & set(self.scaled)
        return next((loop for axis in self.x[-1:] for loop in axis if loop in taps), None)

    @property
    def skips_dilation(self) -> bool:
        """Without channels, a copy to shared memory runs along the taps."""
        return self.dilated_tap is not None and self.is_product and not self.channels

    def with_filter_in_order(self) -> Self:
        """Prefers the input's order of the reduction loops, since they then merge into one."""
        kept = [loop for loop in self.w if loop in self.y]
        merged = replace(self, w=kept + [loop for loop in self._gathered if loop not in self.y])
        apart = replace(self, w=[*kept, *self.channels, *self.windows.values()])
        return next(each for each in (self, merged, apart) if not each.mixes_sums or each is apart)

    @property
    def _gathered(self) -> list[str]:
        """The axes of im2col's result: a tap goes before the next channel, or after the last."""
        order = [next((i for i in axis if i in self.windows), axis[0]) for axis in self.x]
        for position, tap in self.windows.items():
            later = [i for i in order[order.index(position) :] if i in self.channels]
            summed = [i for i in order if i not in self.y]
            if later:
                order.insert(order.index(later[0]), tap)
            else:
                order.insert(order.index((summed or list(self.windows))[-1]) + 1, tap)
        return order


def strands_padding(root: Root) -> bool:
    """IREE keeps a padding for the op that reads it, but fuses it only into one with a window."""
    nest = Nest.of(root)
    sliced = any(axis[0] in nest.scaled for axis in nest.x)
    reshaped = root.splits_groups and root.inputs > 1
    return root.is_padded and not (nest.windows or sliced or reshaped)


def preprocessed(root: Root, target: Target) -> Root:
    """The op as a preprocessing spec sees it."""
    if DGRAD_FLAG not in target.flags or not _moves_filter(root):
        return root
    x, _, y = root.given_layouts
    spatial = "".join(axis for axis in root.layouts[1] if axis in root.spatial)
    return replace(root, given_layouts=(x, f"GO{spatial}I", y))


def loose_transpose(root: Root, target: Target) -> bool:
    """Whether IREE moves the filter without a fence, and so moves it back unless it is constant."""
    return bool(root.named_op) and preprocessed(root, target) != root


def _moves_filter(root: Root) -> bool:
    if root.named_op:
        return root.named_op == "conv_2d_nhwc_hwcf"
    x, w, _ = root.layouts
    if "O" not in w or x[0] != "N":
        return False
    positions = root.batch * prod(window.output for window in root.windows)
    pointwise = all(window.kernel == 1 for window in root.windows)
    if pointwise and min(positions, root.inputs, root.outputs) < _LARGE_PRODUCT:
        return False
    taps, i, o = sorted(map(w.index, root.spatial)), w.index("I"), w.index("O")
    return (i < taps[0] and o == len(w) - 1) or i < o < taps[0] or taps[-1] < i < o
