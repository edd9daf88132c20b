"""The nodes that IREE is known to get right. The tests hold each against ONNX Runtime.

What is missing here is missing on purpose. Among other things, IREE does not broadcast a dynamic
size of 1, drops NaN from maxima, miscounts padded and rounded-up pools, ignores a recurrence's
lengths, sums f16 in f16, and has a `Sin` and a `Pow` that hold only for some arguments.
"""

from collections.abc import Sequence

from tuner_service.problem.sizes import Dim, is_natural

from . import geometry
from .forms import TYPES, Form, Forms, each
from .tensors import DTYPE_NAMES, FLOATS, MAY_DROP_NAN, Call, Tensor

_F32, _INDICES, _BYTES = ("f32",), ("i32", "i64"), ("i8", "u8")
_WIDE, _MANY = _F32 + _INDICES, 2**31
_WINDOW = ("kernel_shape", "strides", "dilations")


def _all_plain(shapes: Sequence[Sequence[Dim]]) -> bool:
    whole = geometry.broadcast(*shapes)
    return all(geometry.repeats_plainly(shape, whole) for shape in shapes)


def broadcasts(call: Call) -> bool:
    return _all_plain([tensor.shape for tensor in call.given])


def _casts(call: Call) -> bool:
    return DTYPE_NAMES.get(call.attributes["to"]) in set(TYPES) - {"i16"}


def _multiplies(call: Call) -> bool:
    left, right = call.given[:2]
    alike = right.rank == 2 or left.shape[:-2] == right.shape[:-2]
    return min(left.rank, right.rank) > 1 and alike


def _is_resolved(call: Call) -> bool:
    x, target = call.given
    return "allowzero" in call.attributes and geometry.reshaped(x, target, 1) == target.elements()


def _expands(call: Call) -> bool:
    x, sizes = call.given[0], call.given[1].elements()
    return x.rank == len(sizes) and geometry.repeats_plainly(x.shape, sizes)


def _has_axes(call: Call) -> bool:
    return len(call.inputs) == 2 and call.given[1].size != 0


def _reduces(call: Call) -> bool:
    axes = geometry.numbers(call.input(1), "axes")
    x = call.given[0]
    return bool(axes) and axes == sorted(set(map(x.axis, axes))) and x.size != 0


def _has_a_list(call: Call) -> bool:
    return call.given[1].rank == 1


def _finds_extremes(call: Call) -> bool:
    return _reduces(call) and (call.given[0].dtype != "f32" or MAY_DROP_NAN in call.attributes)


def _multiplies_along(call: Call) -> bool:
    return _reduces(call) and call.given[0].is_static


def _squeezes(call: Call) -> bool:
    x = call.given[0]
    return _has_axes(call) and all(
        x.shape[x.axis(axis)] == 1 for axis in geometry.numbers(call.input(1), "axes")
    )


def _counts_from_zero(call: Call) -> bool:
    start, end, step = call.given
    return (start.scalar, step.scalar, start.rank + end.rank + step.rank) == (
        0,
        1,
        0,
    ) and is_natural(end.elements()[0])


def _slices_forwards(call: Call) -> bool:
    return all(step > 0 and count != 0 for _, count, step in geometry.sliced(call.inputs).values())


def _pads_outwards(call: Call) -> bool:
    x, pads, *value = call.given
    plain = all(each.rank == 0 for each in value) and pads.size == 2 * x.rank
    return plain and all(map(is_natural, pads.elements()))


def _gathers(call: Call) -> bool:
    x, indices = call.given
    if indices.rank > 1 and not (x.is_static and indices.is_static):
        return False
    size, known = x.shape[x.axis(call.attributes.get("axis", 0))], indices.constant
    if known is None or not known.size or not isinstance(size, int):
        return True
    return bool(-size <= known.min() and known.max() < size)


def _gathers_alike(call: Call) -> bool:
    x, indices = call.given
    axis = x.axis(call.attributes.get("axis", 0))
    return all(a == axis or n == indices.shape[a] for a, n in enumerate(x.shape))


def _fits(call: Call, kernel: Sequence[Dim]) -> bool:
    windows = geometry.windows(call.given[0].shape[2:], kernel, call.attributes)
    return len(windows) <= 3 and not any(each.is_ragged for each in windows)


def _pools(call: Call) -> bool:
    return MAY_DROP_NAN in call.attributes and _fits(call, call.attributes["kernel_shape"])


def takes_groups(x: Tensor, w: Tensor, group: int) -> bool:
    """Over three axes, only if each is one channel and the sizes are fixed."""
    return x.rank != 5 or group == 1 or (group == w.shape[0] * w.shape[1] and x.is_static)


def _convolves(call: Call) -> bool:
    x, w = call.given[:2]
    pads = call.attributes.get("pads", [])
    if x.dtype not in FLOATS and pads[: len(pads) // 2] != pads[len(pads) // 2 :]:
        return False
    if not takes_groups(x, w, call.attributes.get("group", 1)):
        return False
    return w.is_static and isinstance(x.shape[1], int) and _fits(call, w.shape[2:])


def _transposes_plainly(call: Call) -> bool:
    conv, _ = geometry.undone(call.given[0], call.given[1], call.attributes)
    pads = call.attributes.get("pads", [0] * 2 * conv.rank)
    spans = [(k - 1) * d for k, d in zip(conv.kernel_size, conv.dilation, strict=True)]
    inside = all(pad <= span for pad, span in zip(pads, spans, strict=False))
    return (
        inside
        and pads[: conv.rank] == pads[conv.rank :]
        and isinstance(call.given[0].shape[1], int)
    )


def _per_tensor(call: Call) -> bool:
    x, scale, *zero = call.given
    if call.op == "QuantizeLinear" and x.constant is not None:
        return False  # Its lowering is folded.
    types = [each.dtype for each in zero] or [x.dtype]
    return scale.dtype == "f32" and types[0] in _BYTES and {t.rank for t in (scale, *zero)} == {0}


def _has_one_zero_point_each(call: Call) -> bool:
    ranks = [each.rank for each in call.given]
    return _convolves(call) and ranks[0] == 4 and not any(ranks[2:])


_CONV = (*_WINDOW, "pads", "group")

ELEMENTWISE: Forms = {
    **each("Sqrt Exp Erf Log Floor Ceil Round Sigmoid Tanh HardSwish Softplus Mish", Form(_F32)),
    **each("Abs Neg Relu IsNaN Asin Acos Atan Sinh Cosh Atanh", Form(_F32)),
    **each("LeakyRelu Elu", Form(_F32, 1, ["alpha"])),
    "HardSigmoid": Form(_F32, 1, ["alpha", "beta"]),
    "Gelu": Form(_F32, choices={"approximate": ["tanh"]}),
    "Not": Form(["i1"]),
    "BitwiseNot": Form(_INDICES),
    **each("Add Sub Mul Div Equal Less Greater", Form(_WIDE, 2, holds=broadcasts)),
    **each("And Or Xor", Form(["i1"], 2, holds=broadcasts)),
    **each("Min Max BitwiseAnd BitwiseOr BitwiseXor", Form(_INDICES, 2, holds=broadcasts)),
    "Mod": Form(_INDICES, 2, ["fmod"], holds=lambda call: call.attributes and broadcasts(call)),
    "Where": Form(["i1"], 3, holds=broadcasts),
    "Cast": Form(TYPES, 1, ["to"], holds=_casts),
    "CastLike": Form(TYPES, 2, constant=[1], holds=lambda call: call.given[1].dtype == "i16"),
}
IREE: Forms = {
    **ELEMENTWISE,
    "ReduceSum": Form(_WIDE, 2, ["keepdims"], constant=[1], holds=_reduces),
    **each(
        "ReduceMax ReduceMin",
        Form(_WIDE, 2, ["keepdims", MAY_DROP_NAN], constant=[1], holds=_finds_extremes),
    ),
    "ReduceProd": Form(_WIDE, 2, ["keepdims"], constant=[1], holds=_multiplies_along),
    # IREE keeps a tile of 64 along each other axis on the stack.
    "CumSum": Form(_WIDE, 2, constant=[1], holds=lambda call: call.given[0].rank <= 3),
    "Softmax": Form(_F32, 1, ["axis"]),
    "TopK": Form(_WIDE, 2, ["axis", "largest"], constant=[1], outputs=2, holds=_has_a_list),
    "Range": Form(["i64"], 3, holds=_counts_from_zero),
    "Reshape": Form(TYPES, 2, ["allowzero"], holds=_is_resolved),
    "Unsqueeze": Form(TYPES, 2, constant=[1], holds=_has_axes),
    "Squeeze": Form(TYPES, 2, constant=[1], holds=_squeezes),
    "Expand": Form(TYPES, 2, holds=_expands),
    "Transpose": Form(TYPES, 1, ["perm"]),
    "Concat": Form(
        TYPES, _MANY, ["axis"], holds=lambda call: all(each.size != 0 for each in call.given)
    ),
    "Slice": Form(TYPES, 5, constant=[3, 4], holds=_slices_forwards),
    "Pad": Form((*FLOATS, *_INDICES), 3, constant=[2], holds=_pads_outwards),
    "Gather": Form(TYPES, 2, ["axis"], holds=_gathers),
    "GatherElements": Form(TYPES, 2, ["axis"], holds=_gathers_alike),
    "ScatterND": Form(
        _WIDE,
        3,
        choices={"reduction": ["add", "mul"]},
        holds=lambda call: call.given[1].rank == 2 and call.given[1].shape[1] == 1,
    ),
    "MatMul": Form((*FLOATS, *_INDICES), 2, holds=_multiplies),
    "MaxPool": Form(_F32, 1, [*_WINDOW, MAY_DROP_NAN], holds=_pools),
    "Conv": Form((*FLOATS, "i32"), 3, _CONV, holds=_convolves),
    "ConvTranspose": Form(
        FLOATS, 3, [*_WINDOW, "pads", "output_padding"], holds=_transposes_plainly
    ),
    "ConvInteger": Form(_BYTES, 4, _CONV, holds=_has_one_zero_point_each),
    "QuantizeLinear": Form(_F32, 3, holds=_per_tensor),
    "DequantizeLinear": Form(_BYTES, 3, holds=_per_tensor),
    "If": Form(["i1"], 1, ["then_branch", "else_branch"], outputs=_MANY),
    "Loop": Form(["i64"], _MANY, ["body"], outputs=_MANY),
}
