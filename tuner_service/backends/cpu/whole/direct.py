"""The direct kernel: how it cuts a layer into blocks, panels and tiles."""

from dataclasses import dataclass
from functools import cached_property
from math import prod

from .block import Block
from .layer import Layer, Strides
from .numbers import Floats
from .packing import packed_shape
from .program import Index
from .staging import Stage
from .tile import Run, merged


@dataclass(frozen=True)
class Direct:
    layer: Layer
    lanes: int
    threads: int
    rows: int
    vectors: int
    fold: int
    """Input channels that lie side by side in a vector, so that fewer outputs fill it."""
    unroll: int
    band: int
    segment: int
    """A block has `band` rows of `segment` pixels, which are whole tiles."""
    parts: int
    """Workgroups that share a block, each with some of the panels."""
    staged: bool
    prefetch: bool = False
    """Whether a block's tiles fetch the next block's source and result."""
    passes: int = 1
    """Over a block's tiles, each with a part of the panel that fits the cache."""

    @property
    def width(self) -> int:
        """The outputs of a panel."""
        return self.vectors * self.lanes // self.fold

    @cached_property
    def packed(self) -> tuple[int, ...]:
        return packed_shape(self.layer, self.width, self.fold)

    @cached_property
    def items(self) -> tuple[int, ...]:
        down, across = self.layer.down.positions, self.layer.across.positions
        return self.parts, self.layer.batch, -(-down // self.band), -(-across // self.segment)

    @property
    def panels(self) -> int:
        return prod(self.packed[:4])

    @property
    def tiles(self) -> int:
        """Of a whole block."""
        return self.band * (self.segment // self.rows)

    @cached_property
    def stage(self) -> Stage:
        return Stage(self.layer, self.band, min(self.segment, self.layer.across.positions))

    @property
    def source(self) -> Strides:
        return self.stage.strides if self.staged else self.layer.x

    @property
    def moves(self) -> tuple[int, int]:
        """In `source`, from one row of outputs to the next, and from one pixel."""
        down, across = self.stage.skips if self.staged else (1, 1)
        rows, pixels = self.layer.down.stride // down, self.layer.across.stride // across
        return rows * self.source.row, pixels * self.source.pixel

    @property
    def workgroups(self) -> int:
        """Each has a scratch of its own, so with one there are no more than can run at once."""
        most = self.threads * (1 if self.staged or self.partial or self.threads == 1 else 4)
        return min(prod(self.items), most)

    @property
    def partial(self) -> int:
        """A block's sums, where they must outlast a pass."""
        return self.tiles * self.rows * self.vectors * self.lanes * (self.passes > 1)

    @property
    def scratch(self) -> int:
        return self.workgroups * (self.partial + self.stage.size * self.staged)

    def runs(self, down: Index, across: Index) -> list[Run]:
        """With so many taps along each axis."""
        layer, source, steps = self.layer, self.source, self.packed[-3]
        rows = Run(down, layer.down.tap_step * source.row, layer.across.taps * steps)
        columns = Run(across, layer.across.tap_step * source.pixel, steps)
        return merged([rows, columns, Run(steps, self.fold * source.channel, 1)])

    def write(self, out: Floats) -> None:
        worker = out.worker(self.workgroups)
        with out.each(*out.part(worker, self.workgroups, prod(self.items))) as item:
            Block(out, self, worker, item).write()
