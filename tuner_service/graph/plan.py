"""What a planned model holds, for a process that loads neither the graph nor ONNX."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tuner_service.compiler.emit import channels_first
from tuner_service.problem import Conv
from tuner_service.problem.dtypes import is_integer
from tuner_service.problem.shapes import extent


@dataclass(frozen=True)
class PlannedLayer:
    conv: Conv
    """As it runs. Its name is the model's."""
    product: bool
    """It is a matrix product in the model."""
    node: Conv | None
    """The convolution of the node that it comes from, before any pass."""
    dynamic: bool = False
    """It reads some sizes at run time, and `conv` has typical ones."""

    def unfused(self) -> Iterator[Conv]:
        """The problems that a log, or IREE's own import, has for it. The most alike come first."""
        if self.product or is_integer(self.conv.dtype):
            return
        alone = replace(channels_first(self.conv), input_ops=(), epilogue=(), constant_filter=False)
        for conv in filter(None, (alone, self.node)):
            yield from (conv, _on_a_padded_input(conv))


def _on_a_padded_input(conv: Conv) -> Conv:
    """IREE also runs a transposed convolution so, on an input with zeros between its pixels."""
    if conv.direction == "fwd":
        size = tuple(map(sum, zip(conv.pad_left, conv.input_size, conv.pad_right, strict=True)))
    else:
        spans = map(extent, conv.kernel_size, conv.dilation)
        size = tuple(n + span - 1 for n, span in zip(conv.input_size, spans, strict=True))
        swapped = {"in_channels": conv.out_channels, "out_channels": conv.in_channels}
        conv = replace(conv, direction="fwd", stride=(1,) * conv.rank, **swapped)  # type: ignore[arg-type]
    return replace(conv, input_size=size, pad_left=(0,) * conv.rank, pad_right=(0,) * conv.rank)


@dataclass(frozen=True)
class Subgraph:
    """A few nodes that can run in several ways: fused or apart, or with other knobs."""

    key: str
    name: str
    """Of its first use in the model."""
    work: float
    """Of all its uses, in FLOPs or what its traffic is worth of them."""
    convs: tuple[Conv, ...]
    pickled: bytes
    """For `subgraphs.unpickled`."""


@dataclass(frozen=True)
class Plan:
    layers: list[PlannedLayer]
    """One for each use."""
    shapes: list[tuple[int, ...]]
    """Of its arguments, at typical sizes."""
    in_floats: list[str]
    """The nodes of a quantized model that do not run in 8 bits."""
    other_flops: int
    """Of the matrix products that are no layers: those of attention and of recurrences."""
    left_to_iree: list[str]
    """The convolutions with run-time sizes that no kernel takes."""
    is_static: bool
    subgraphs: list[Subgraph]
    """Those that are worth a race."""
