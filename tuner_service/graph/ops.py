"""What a node computes. Lists have an entry for every axis, and sizes come from the tensors."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import groupby
from math import prod
from typing import Any, Literal, NamedTuple, Self, TypeVar

from tuner_service.problem import Conv, Step
from tuner_service.problem.description import Description

Axes = Sequence[int]
Sizes = tuple[int, ...]
Item = TypeVar("Item")


def pick(items: Sequence[Item], order: Iterable[int]) -> tuple[Item, ...]:
    return tuple(items[axis] for axis in order)


@dataclass(frozen=True)
class Op:
    def permuted(self, order: Axes) -> Self | None:
        """The op on tensors whose axis i is their axis `order[i]`. None if it needs its layout.

        All of its tensors must then have one rank, but for those with one element.
        """
        return None


@dataclass(frozen=True)
class Pointwise(Op):
    def permuted(self, order: Axes) -> Self:
        return self


@dataclass(frozen=True)
class PerAxis(Op):
    """Each of its tuples has an entry for every axis."""

    def permuted(self, order: Axes) -> Self:
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        moved: dict[str, Any] = {k: pick(v, order) for k, v in values.items() if type(v) is tuple}
        return replace(self, **moved)


@dataclass(frozen=True)
class AlongAxes(Op):
    axes: Sizes
    """In rising order."""

    def permuted(self, order: Axes) -> Self:
        return replace(self, axes=tuple(sorted(map(order.index, self.axes))))

    def runs(self, shape: Sizes) -> list[int]:
        """The shape with neighbouring axes merged: kept, reduced, kept and so on in turn."""
        long = [axis for axis, size in enumerate(shape) if size != 1]
        runs = [prod(pick(shape, run)) for _, run in groupby(long, self.axes.__contains__)]
        return [1, *runs] if not long or long[0] in self.axes else runs


@dataclass(frozen=True)
class Foreign(Op):
    """An ONNX node. Those that no pass takes are left to IREE."""

    type: str
    attributes: Mapping[str, Any]
    """Strings are text, and lists are lists."""
    proto: Any
    """The node itself. An input or output that it leaves out is not among the `Node`'s."""
    for_iree: bool
    """Whether IREE is known to get it right. If not, a pass must take it."""
    for_rules: bool
    """False if its sizes are dynamic in a way that no rule takes."""
    captured: Sequence[str] = ()
    """The names under which its graphs read the last of the `Node`'s inputs."""
    pointwise: bool = False

    def permuted(self, order: Axes) -> Self | None:
        return self if self.pointwise else None

    def placed(self, inputs: Sequence[Item], count: int = 0) -> list[Item | None]:
        """The inputs at their places in ONNX's signature, with at least `count` places."""
        given = iter(inputs)
        found = [next(given) if name else None for name in self.proto.input]
        return found + [None] * (count - len(found))


class Extents(NamedTuple):
    """Of a convolution, in its forward form."""

    batch: int
    input_size: Sizes
    output_size: Sizes


@dataclass(frozen=True, kw_only=True)
class _AtRunTime(Description):
    known_output: Sizes

    @cached_property
    def output_size(self) -> Sizes:
        return self.known_output


@dataclass(frozen=True)
class Layer(Op):
    """Its inputs hold `actual.arguments` and its output the result, in any shape of that size."""

    conv: Conv
    product: bool = False
    """It is a matrix product in the model."""
    extents: Extents | None = None
    """If some are known only at run time. `conv` then has typical ones."""
    gathered: Sizes = ()
    """The axes along which it reads its source through tables of indices, which come last."""

    @property
    def run_time(self) -> Sizes:
        batch, inputs, outputs = self.extents or (1, (), ())
        return batch, *inputs, *outputs

    @property
    def actual(self) -> Description:
        """`conv` with the sizes that it runs at."""
        if not self.extents:
            return self.conv
        given = {each.name: getattr(self.conv, each.name) for each in fields(self.conv)}
        given["batch"], given["input_size"], given["known_output"] = self.extents
        return _AtRunTime(**given)


@dataclass(frozen=True)
class Banded(Op):
    """Layers that each read the one before. After the source come their other arguments."""

    layers: tuple[Layer, ...]
    knobs: tuple[tuple[tuple[str, int | str], ...], ...] = ()
    """Those that were chosen for each."""


@dataclass(frozen=True)
class Product(Op):
    """[..., m, k] times [k, n], or times [..., k, n] with the same leading axes."""


@dataclass(frozen=True)
class Attention(Op):
    """softmax(scale * q k, masked) v, each [batch, head, rows, columns]. A mask may repeat."""

    scale: float
    orders: tuple[Sizes, ...]
    """How those axes lie in q, k, v, the masks and the result."""
    fills: tuple[bool, ...]
    """For each mask, whether its negative elements replace their scores. Others are added."""
    zeroes_nans: bool
    """A softmax that is NaN counts as zeros."""


@dataclass(frozen=True)
class Recurrence(Op):
    """An LSTM, which has two states and four gates, or a GRU, with one and three, as in ONNX.

    It takes the inputs' part of the gates as [steps, batch, gates * size], the recurrent weights as
    [size / block, size, gates, block], their bias, and the first states as [states, batch, size].
    It gives [states, steps, batch, size].
    """


@dataclass(frozen=True)
class Elementwise(Pointwise):
    """Its inputs have the result's rank, and an axis of size 1 repeats."""

    kind: str
    """add, sub, mul, div, maximum, minimum, prelu; neg, abs, sqrt, exp, erf, sin, cos."""


@dataclass(frozen=True)
class Activation(Pointwise):
    step: Step
    """One that reads no tensor."""


@dataclass(frozen=True)
class Pool(PerAxis):
    kind: Literal["max", "average"]
    window: Sizes
    stride: Sizes
    dilation: Sizes
    before: Sizes
    after: Sizes
    """The padding. A last window may reach beyond it."""
    counts_padding: bool = False


@dataclass(frozen=True)
class Sum(AlongAxes):
    """The axes stay, with size 1."""


@dataclass(frozen=True)
class Mean(AlongAxes):
    """Likewise."""


@dataclass(frozen=True)
class Softmax(AlongAxes):
    """Along one axis."""


@dataclass(frozen=True)
class Normalize(AlongAxes):
    """To mean 0 and variance 1. Then come a scale and a bias, which repeat as an `Elementwise`."""

    epsilon: float

    def row(self, shape: Sizes) -> Sizes | None:
        """The shape of the scale and bias of a layer norm, or of a channels-last group norm."""
        runs = self.runs(shape)
        if len(runs) > 4:
            return None
        width = prod(runs[2:] or runs[1:])
        first = next(axis for axis in range(len(shape) + 1) if prod(shape[axis:]) == width)
        return (1,) * first + shape[first:]


@dataclass(frozen=True)
class Concat(AlongAxes):
    """Along one axis."""


@dataclass(frozen=True)
class Transpose(Op):
    order: Sizes
    """The result's axis i is the source's axis `order[i]`."""


@dataclass(frozen=True)
class Reshape(Op):
    pass


@dataclass(frozen=True)
class Slice(PerAxis):
    start: Sizes
    step: Sizes


@dataclass(frozen=True)
class Pad(PerAxis):
    before: Sizes
    after: Sizes
    value: float


@dataclass(frozen=True)
class Resample(PerAxis):
    """Along some axes, each element of the result is a weighted sum of a few of the source.

    After the source come a flat [result, taps] table of i64 indices for each of these axes, and
    then, unless it only `copies`, such a table of f32 weights for each.
    """

    taps: Sizes
    """0 for an axis that stays as it is."""
    tables: Sizes
    """Which of the tables is the axis's."""
    copies: bool


@dataclass(frozen=True)
class Expand(Pointwise):
    """Repeats the axes of size 1."""


@dataclass(frozen=True)
class Range(Op):
    start: int = 0
    step: int = 1


@dataclass(frozen=True)
class FromSizes(Op):
    """A small tensor of run-time sizes."""

    elements: Sizes


@dataclass(frozen=True)
class Effect(Op):
    """It stays in the graph, ahead of what needs it, though nothing reads its result."""


@dataclass(frozen=True)
class ReadSize(Effect):
    """Gives an unknown its value: the size of an axis of its input, or one of its elements."""

    unknown: str
    of_axis: bool
    place: int


@dataclass(frozen=True)
class Require(Effect):
    """Fails the call where the flag is 0."""

    flag: int
    message: str = field(compare=False)


@dataclass(frozen=True)
class Quantize(Pointwise):
    """x / scale, rounded to nearest even, plus the zero point, and saturated."""

    scale: float
    zero: int


@dataclass(frozen=True)
class Dequantize(Pointwise):
    """(x - zero) * scale."""

    scale: float
    zero: int


@dataclass(frozen=True)
class Cast(Pointwise):
    """From one type of float to another."""


@dataclass(frozen=True)
class Chain(Pointwise):
    """Pointwise ops in one pass. An operand's number is an input's, and after those a link's."""

    links: tuple[tuple[Op, Sizes, str], ...]
    """Each op, its operands and its result's type. The last gives the chain's result."""
