"""A problem as one MLIR function, `main`. Problems with the same key get the same root ops."""

from collections.abc import Sequence
from dataclasses import replace

from tuner_service.problem import Conv, layouts
from tuner_service.problem.dtypes import accumulator
from tuner_service.problem.keys import simplest
from tuner_service.records import CHANNELS_FIRST, DEFAULT, Candidate
from tuner_service.records.module import PARAMETER_SCOPE, parameter_name

from ..root import Root
from ..text import affine_map, commas, shaped
from .dense import dense
from .forward import ConvWriter
from .quantized import quantized
from .sparse import sparse
from .steps import apply_steps
from .tensors import Tensor

ANCHOR = "tuner.anchor"
"""The attribute of the op that ends a problem, by which a fused kernel finds it."""


def emit(conv: Conv, *, into_buffer: bool = False) -> str:
    """With `into_buffer`, a last argument holds the result, so that a caller can poison it."""
    return _write(conv, into_buffer).text


def emit_trial(conv: Conv, function: str = "main", candidate: Candidate = DEFAULT) -> str:
    """As `into_buffer`. Constants are parameters, so that what packs them runs at load time."""
    computed = channels_first(conv) if candidate == CHANNELS_FIRST else conv
    return _write(conv, True, function, conv.constants, computed).text


def channels_first(conv: Conv) -> Conv:
    """The same layer in ONNX's layouts. Its tensors have the same sizes."""
    spatial = layouts.spatial_axes(conv.rank)
    images = dict.fromkeys(("input_layout", "output_layout"), f"NC{spatial}")
    return replace(conv, filter_layout=f"OI{spatial}", **images)  # type: ignore[arg-type]


def roots(conv: Conv) -> list[Root]:
    """The distinct root ops, the costliest first."""
    distinct = {root.signature: root for root in _write(conv, False).roots}
    return sorted(distinct.values(), key=lambda root: -root.flops)


def write_problem(out: ConvWriter, conv: Conv, arguments: Sequence[Tensor]) -> Tensor:
    """Writes its ops inside a function. `arguments` have the types of `conv.arguments`."""
    plain, extras = simplest(conv), iter(arguments[2:])
    given = [
        out.reshape(argument, operand.shape)
        for argument, operand in zip(arguments, plain.operands[:2], strict=False)
    ]
    if plain.quantized:
        sums = quantized(out, plain, given, extras)
    else:
        first, second = (
            apply_steps(out, operand, tensor, extras)
            for tensor, operand in zip(given, plain.operands, strict=False)
        )
        sums = (sparse if plain.blocks else dense)(out, plain, first, second)
    result = apply_steps(out, plain.operands[2], sums, extras)
    if is_anchored(conv):
        shapes = (shape for shape, _ in plain.arguments)
        result = _anchor(out, conv, result, list(map(out.reshape, arguments, shapes)))
    return out.reshape(result, conv.operands[2].shape)


def is_anchored(conv: Conv) -> bool:
    """Whether a kernel can gain by replacing more than a root op."""
    if conv.constant_filter or conv.quantized:
        return True
    converts = conv.output_dtype != accumulator(conv.dtype)
    more = conv.epilogue or converts or conv.direction == "dgrad"
    return bool(more) and not simplest(conv).blocks


def anchor_attribute(conv: Conv) -> str:
    return f'tuner.problem = "{conv.key}"'


def _anchor(out: ConvWriter, conv: Conv, result: Tensor, arguments: list[Tensor]) -> Tensor:
    """A copy that also names every argument, for a whole entry to find. IREE folds it away."""
    rank = len(result.shape)
    same = affine_map(rank, (f"d{axis}" for axis in range(rank)))
    corners = [affine_map(rank, ["0"] * len(argument.shape)) for argument in arguments]
    return out.generic(
        [*arguments, result],
        out.empty(result.shape, result.dtype),
        [*corners, same, same],
        [False] * rank,
        lambda *items: items[-2],
        f"{ANCHOR}, {anchor_attribute(conv)}",
    )


def _write(
    conv: Conv,
    into_buffer: bool,
    function: str = "main",
    constants: Sequence[int] = (),
    computed: Conv | None = None,
) -> ConvWriter:
    out, result = ConvWriter(), conv.operands[2]
    arguments = [Tensor(f"%arg{i}", *each) for i, each in enumerate(conv.arguments)]
    declared = [f"{argument.name}: {argument.type}" for argument in arguments]
    if into_buffer:
        declared.append("%result: !hal.buffer {iree.abi.output = 0 : index}")
    result_type = shaped("tensor", result.shape, result.dtype)
    returned = result_type
    if result.dtype == "u8":
        # Otherwise the caller would read the result as signed.
        unsigned = shaped("tensor", result.shape, "ui8")
        returned = f"({result_type} {{iree.abi.encoding = {unsigned}}})"
    names = {place: parameter_name(function, place) for place in constants}
    for place, name in names.items():
        value = f'#flow.parameter.named<"{PARAMETER_SCOPE}"::"{name}">'
        out.line(f"util.global private @{name} = {value} : {arguments[place].type}")
    with out.region(f"func.func @{function}({commas(declared)}) -> {returned}"):
        for place, name in names.items():
            load, given = f"util.global.load immutable @{name} :", arguments[place]
            arguments[place] = out.tensor(load, given.shape, given.dtype)
        y = out.reshape(write_problem(out, computed or conv, arguments), result.shape)
        out.line(f"return {y.name} : {result_type}")
    return out
