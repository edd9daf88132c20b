"""Random nodes of every op that is planned, lowered or left to IREE.

A step takes a draft, a generator, a float tensor and another of its shape. What it makes need not
be valid: ONNX Runtime then rejects it.
"""

import numpy as np
from onnx import TensorProto, helper

from tests.graph.onnx_ops.draft import names

_UNARY = names("""
    Abs Neg Exp Erf Floor Ceil Round Sigmoid Tanh HardSwish Softplus Mish Relu Atan Sinh Cosh Sin
    Cos Sin Cos Tan Sign Softsign Selu Celu Gelu Asinh Reciprocal Identity Swish""")
_REDUCTIONS = names("Sum Sum Mean Mean Max Max Min Prod L1 L2 SumSquare LogSum LogSumExp")
_INTEGERS = [TensorProto.INT8, TensorProto.INT16, TensorProto.INT32, TensorProto.INT64]


def _rank(s, x):
    return len(s.shape(x))


def _axis(s, r, x):
    return r.randrange(-_rank(s, x), _rank(s, x))


def _least(s, x):
    """Each axis's smallest size in any call."""
    return [int(size) for size in np.min(s.shapes_of(x), 0)]


def _size(s, x, axis):
    return s("Gather", s("Shape", x), [axis])


def _real(s, x):
    return s("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(s.dtype)))


def _maybe(r, **choices):
    """Each attribute, or none of it."""
    return {name: r.choice(values) for name, values in choices.items() if r.random() < 0.5}


def _whole(s, x, to=TensorProto.INT64):
    bounded = s("Clip", s("Where", s("IsNaN", x), 0.0, x), -9.0, 9.0)
    return s("Cast", bounded, to=to)


def _indices(s, r, shape, size):
    values = s.rng.integers(-size, size, shape)
    if r.random() < 0.5:
        return values
    return s.argument([values.shape] * s.calls, make=lambda _: values)


def unary(s, r, x, peer):
    if r.random() < 0.8:
        return s(r.choice(_UNARY), x)
    op = r.choice(["Sqrt", "Log", "Asin", "Acos", "Atanh", "Acosh"])
    inside = (
        s("Add", s("Abs", x), 1.5) if op in ("Sqrt", "Log", "Acosh") else s("Clip", x, -0.9, 0.9)
    )
    return s(op, r.choice([x, inside]))


def parametric(s, r, x, peer):
    alpha = _maybe(r, alpha=[0.3, 1.5, 2.0])
    return r.choice(
        [
            s(r.choice(["LeakyRelu", "Elu", "Selu", "Celu", "HardSigmoid"]), x, **alpha),
            s("HardSigmoid", x, beta=0.4, **alpha),
            s("Gelu", x, approximate="tanh"),
            s("Clip", x, *r.choice([(-1.0, 2.0), (1.0, -1.0), (0.0, 3.4028234e38)])),
            s("Clip", x, s.input(), 1.0),
            s("PRelu", x, r.choice([s.random(1), s.random(_least(s, x)[-1])])),
            s(r.choice(["Shrink", "ThresholdedRelu"]), s("Where", s("IsNaN", x), 0.0, x)),
        ]
    )


def binary(s, r, x, peer):
    op = r.choice(["Add", "Sub", "Mul", "Div", "Div", "Max", "Min", "Sum", "Mean"])
    if r.random() < 0.25:
        # In some calls an axis has size 1, and repeats.
        shapes = [[1 if r.random() < 0.4 else n for n in shape] for shape in s.shapes_of(x)]
        other = s.argument(
            shapes
            if any(len({*each}) > 1 for each in zip(*s.shapes_of(x), strict=True))
            else shapes[:1] * s.calls
        )
    else:
        other = r.choice(
            [peer, peer, r.choice([0.0, 2.0, 3.0, 7.0, 41.0, 255.0]), s.random(_least(s, x)[-1])]
        )
    return s(
        op, *r.sample([x, other], 2), *[peer] * (op in ("Max", "Sum", "Mean") and r.random() < 0.3)
    )


def quotient(s, r, x, peer):
    divisor = r.choice([3.0, 7.0, 41.0, 47.0])
    scaled = s.conv(x, 4, 1, bias=False) if _rank(s, x) > 2 else x
    return s(r.choice(["Floor", "Ceil", "Identity"]), s("Div", s("Mul", scaled, divisor), divisor))


def power(s, r, x, peer):
    exponent = r.choice([0.0, 0.5, 1.0, 2.0, 3.0, 5.0, -1.0, -2.0, -0.5, 1.7, peer, np.int64(3)])
    return s("Pow", *r.choice([(x, exponent), (s("Abs", x), exponent), (2.0, x)]))


def comparison(s, r, x, peer):
    def test():
        op = r.choice(["Less", "Greater", "Equal", "LessOrEqual", "GreaterOrEqual"])
        tests = [s(op, x, r.choice([peer, 0.0, 1.0]))] * 3
        return r.choice([*tests, s("IsNaN", x), s("IsInf", x, **_maybe(r, detect_negative=[0]))])

    flag = r.choice([test(), s("Not", test()), s(r.choice(["And", "Or", "Xor"]), test(), test())])
    flag = r.choice([flag, flag, s("Cast", x, to=TensorProto.BOOL)])
    return r.choice([flag, _real(s, flag), s("Where", flag, x, r.choice([peer, 0.0, -np.inf]))])


def integers(s, r, x, peer):
    to = r.choice([*_INTEGERS, TensorProto.INT32, TensorProto.INT64, TensorProto.UINT8])
    a, b = (s("Cast", _whole(s, each), to=to) for each in (x, peer))
    number = np.array(r.choice([3, -4, 7])).astype(helper.tensor_dtype_to_np_dtype(to))
    result = r.choice(
        [
            s(r.choice(["Add", "Sub", "Mul", "Max", "Min", "Less", "Equal"]), a, b),
            s(r.choice(["BitwiseAnd", "BitwiseOr", "BitwiseXor"]), a, b),
            s(r.choice(["Abs", "Neg", "Sign", "BitwiseNot", "Relu"]), a),
            s("Div", a, number),
            s("Mod", a, number, **_maybe(r, fmod=[1])),
            s("Pow", a, np.int64(r.choice([2, 5]))),
            s(r.choice(["ReduceSum", "ReduceMax", "ReduceMin"]), a, [_axis(s, r, x)]),
            s("CumSum", a, np.int64(-1)),
            s("Transpose", s("Concat", a, b, axis=0)),
            s("Pad", a, [1] * 2 * _rank(s, x), mode=r.choice(["constant", "edge"])),
        ]
    )
    return r.choice([result, _real(s, result)])


def reduction(s, r, x, peer):
    op = r.choice(_REDUCTIONS)
    axes = r.sample(range(-_rank(s, x), 0), r.randint(1, min(2, _rank(s, x))))
    given = r.choice([[axes], [[a % _rank(s, x) for a in axes]], [axes], []])
    return s(f"Reduce{op}", s("Abs", x) if op == "LogSum" else x, *given, **_maybe(r, keepdims=[0]))


def along_an_axis(s, r, x, peer):
    axis = _axis(s, r, x)
    options = _maybe(r, keepdims=[0], select_last_index=[1])
    most = r.randint(1, _least(s, x)[axis])
    return r.choice(
        [
            s(r.choice(["Softmax", "Softmax", "LogSoftmax", "Hardmax"]), x, axis=axis),
            s("Softmax", x),
            s(r.choice(["ArgMax", "ArgMin"]), x, axis=axis, **options),
            s("CumSum", x, np.int64(axis), **_maybe(r, exclusive=[1], reverse=[1])),
            s("TopK", x, [most], axis=axis, outputs=2, **_maybe(r, largest=[0])),
            s("LpNormalization", x, axis=axis, **_maybe(r, p=[1])),
        ]
    )


def norm(s, r, x, peer):
    shape, axis = s.shape(x), r.randrange(-min(2, _rank(s, x)), 0)
    scale, bias, mean = s.random(3, shape[1])
    affine = s.random(2, *shape[axis:])[: r.randint(1, 2)]
    epsilon = {"epsilon": r.choice([0.1, 0.01])}
    return r.choice(
        [
            s("BatchNormalization", x, scale, bias, mean, np.abs(mean) + 1, **epsilon),
            s("InstanceNormalization", x, scale, bias, **epsilon),
            s("GroupNormalization", x, scale, bias, num_groups=r.choice([1, 2, 3]), **epsilon),
            s("LayerNormalization", x, *affine, axis=axis, **epsilon),
            s("RMSNormalization", x, affine[0], axis=axis, **epsilon),
            s("LRN", x, size=r.choice([3, 5]), alpha=0.1, **_maybe(r, beta=[0.5], bias=[2.0])),
        ]
    )


def _window(r, rank, taps):
    options = _maybe(r, strides=[[r.randint(1, 3) for _ in range(rank)]])
    if r.random() < 0.35:
        return options | {"auto_pad": r.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}
    if r.random() < 0.3:
        options["dilations"] = [r.randint(1, 2) for _ in range(rank)]
    pads = [r.randrange(n) for n in taps * 2]
    return options | _maybe(r, pads=[pads, pads[:rank] * 2])


def convolution(s, r, x, peer):
    (_, channels, *size), op = s.shape(x), r.choice(["Conv", "Conv", "ConvTranspose"])
    taps, groups = [r.randint(1, 3) for _ in size], r.choice([1, 1, 2, channels])
    options, made = _window(r, len(size), taps), r.choice([1, 2, 4]) * groups
    pair = (made, channels // groups) if op == "Conv" else (channels, made // groups)
    if op == "ConvTranspose" and r.random() < 0.4:
        options["output_padding"] = [
            r.randrange(n) for n in options.get("strides", [1] * len(size))
        ]
    w = s.random(*pair, *taps) if r.random() < 0.9 or s.kind == "special" else s.input(*pair, *taps)
    return s(op, x, w, *[s.random(made)] * r.randint(0, 1), group=groups, **options)


def pool(s, r, x, peer):
    op, size = (
        r.choice(["MaxPool", "MaxPool", "AveragePool", "AveragePool", "LpPool"]),
        _least(s, x)[2:],
    )
    if r.random() < 0.15:
        return s(r.choice(["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"]), x)
    taps = [r.randint(1, min(n, 4)) for n in size]
    options = {"kernel_shape": taps, **_window(r, len(size), taps)}
    if "auto_pad" in options:
        # With a longer stride, ONNX Runtime pads by a negative number.
        options["strides"] = [r.randint(1, n) for n in taps]
    else:
        options |= _maybe(r, ceil_mode=[1])
        if max(np.multiply(np.subtract(taps, 1), options.get("dilations", 1)) - size) >= 0:
            options.pop("dilations", None)  # No window may miss the tensor.
    if op == "AveragePool":
        options |= _maybe(r, count_include_pad=[1])
    if op == "MaxPool" and s.is_finite(x) and r.random() < 0.4:
        return s(op, x, outputs=2, **options, **_maybe(r, storage_order=[1]))
    return s(op, x, **options)


def unpool(s, r, x, peer):
    window = dict.fromkeys(("kernel_shape", "strides"), [2] * (_rank(s, x) - 2))
    most, places = s("MaxPool", _real(s, _whole(s, x)), outputs=2, **window)
    return s("MaxUnpool", s("Neg", most), places, s("Shape", x), **window)


def resize(s, r, x, peer):
    rank, mode = _rank(s, x), r.choice(["nearest", "linear", "linear", "cubic"])
    rules = ["asymmetric", "align_corners", "pytorch_half_pixel", "half_pixel_symmetric"]
    options = {"mode": mode, **_maybe(r, coordinate_transformation_mode=rules)}
    if mode == "nearest" and rules[-1] in options.values():
        return "unfit"  # Its middle is a tie.
    if mode == "nearest":
        options |= _maybe(r, nearest_mode=["floor", "ceil", "round_prefer_ceil"])
    if mode == "cubic":
        options |= _maybe(r, cubic_coeff_a=[-0.5], exclude_outside=[1])
    if mode != "nearest" and "coordinate_transformation_mode" not in options:
        options |= _maybe(r, antialias=[1])
    # A weight of 0 passes a NaN on, and runtimes differ in how many such weights they have.
    if mode != "nearest" and (s.kind in ("special", "outliers") or not s.is_finite(x)):
        return "unfit"
    scales = np.float32([1, 1, *(r.choice([0.4, 0.5, 0.7, 1, 1.5, 2, 3]) for _ in range(rank - 2))])
    if s.opset < 11:
        return s(r.choice(["Resize", "Upsample"]), x, scales, mode=mode)
    none = np.float32([]) if s.opset < 13 else ""
    if r.random() < 0.5:
        return s("Resize", x, none, scales, **options)
    sizes = [r.randint(1, 11) for _ in range(rank - 2)]
    if r.random() < 0.3:
        policy = _maybe(r, keep_aspect_ratio_policy=["not_larger", "not_smaller"])
        return s("Resize", x, none, none, sizes, axes=list(range(2, rank)), **options, **policy)
    sizes = s("Concat", s("Slice", s("Shape", x), [0], [2]), sizes, axis=0)
    return s("Resize", x, none, none, sizes, **options)


def sample(s, r, x, peer):
    shapes = [(shape[0], *[3] * len(shape[2:]), len(shape) - 2) for shape in s.shapes_of(x)]
    grid = s.argument(shapes, make=lambda shape: s.rng.uniform(-1.6, 1.6, shape).astype(s.dtype))
    options = _maybe(r, mode=["nearest"], padding_mode=["border", "reflection"], align_corners=[1])
    return s("GridSample", x, grid, **options) if s.kind != "outliers" else "unfit"


def pad(s, r, x, peer):
    mode, least = r.choice(["constant", "constant", "reflect", "edge", "wrap"]), _least(s, x)
    low = -1 if mode == "constant" and r.random() < 0.3 else 0
    pads = [r.randint(low * (n > 2), min(n - 1, 2)) * (r.random() < 0.6) for n in least * 2]
    if r.random() < 0.2:
        # Up to a multiple, as windowed attention pads.
        rest = s("Mod", s("Neg", _size(s, x, -1)), [4])
        return s("Pad", x, s("Concat", [0] * (2 * len(least) - 1), rest, axis=0))
    value = r.choice([0.0, 1.5, -np.inf, s.input()])
    return s("Pad", x, pads, *[value] * (mode == "constant"), mode=mode)


def reshape(s, r, x, peer):
    rank, axis = _rank(s, x), r.randrange(_rank(s, x))
    leading = s("Slice", s("Shape", x), [0], [axis])
    stacked = s("Unsqueeze", x, [axis])
    return r.choice(
        [
            s("Reshape", x, r.choice([[0, -1], [-1, _least(s, x)[-1]], [0, 2, -1], [-1]])),
            s("Reshape", x, s("Concat", leading, [-1], axis=0)),
            s("Reshape", s("Flatten", x, axis=axis), s("Shape", peer)),
            s("Flatten", x, axis=axis),
            r.choice([stacked, s("Squeeze", s("Neg", stacked), [axis])]),
            s("Squeeze", s("Slice", x, [-1], [2**62], [axis]), [axis]),
            s("Transpose", x, **_maybe(r, perm=[r.sample(range(rank), rank)])),
            s("Tile", x, [r.choice([1, 1, 2]) for _ in range(rank)]),
            s("Expand", s("ReduceMax", x, [axis]), s("Shape", x)),
            s("Expand", x, [2, *[1] * rank]),
            s("Concat", x, peer, *[x] * r.randint(0, 1), axis=axis),
            s("Dropout", x),
        ]
    )


def blocks(s, r, x, peer):
    spread = s("DepthToSpace", s.conv(x, 8, 1), blocksize=2, **_maybe(r, mode=["CRD"]))
    return r.choice([spread, spread, s("SpaceToDepth", spread, blocksize=2)])


def cut(s, r, x, peer):
    axis, ends = _axis(s, r, x), [0, 1, 2, -1, -2, 99, -99, 2**63 - 1]
    half = s("Div", _size(s, x, axis), [2])
    return r.choice(
        [
            s("Slice", x, [r.choice(ends)], [r.choice(ends)], [axis], [r.choice([1, 2, -1, -2])]),
            s("Slice", x, [r.choice(ends[:5])], [99], [axis]),
            s("Slice", x, *r.choice([([0], half), (half, [99]), (s("Neg", half), [99])]), [axis]),
            s("Split", x, axis=axis, outputs=2, **({"num_outputs": 2} if s.opset >= 18 else {})),
            s("Split", x, [1, s.shape(x)[axis] - 1], axis=axis, outputs=2),
            s("Trilu", x, np.int64(r.randint(-1, 1)), **_maybe(r, upper=[0])),
        ]
    )


def view(s, r, x, peer):
    """What IREE reads in place, where it can."""
    rank = _rank(s, x)
    axis = r.choice([-1, _axis(s, r, x)])
    return r.choice(
        [
            s("Slice", x, [r.randint(0, 1)], [99], [axis], [r.choice([2, 3])]),
            s("Slice", x, [1], [r.choice([2, -1, 99])], [axis]),
            s("Transpose", x, perm=r.sample(range(rank), rank)),
        ]
    )


def gather(s, r, x, peer):
    axis, least = _axis(s, r, x), _least(s, x)
    shape, depth = r.choice([(), (3,), (2, 2)]), r.randint(1, len(least))
    tuples = np.stack([s.rng.integers(-n, n, 3) for n in least[:depth]], -1)
    return r.choice(
        [
            s("Gather", x, _indices(s, r, shape, least[axis]), axis=axis),
            s("Gather", s.random(10, 3), _whole(s, x)),
            s("GatherElements", x, _indices(s, r, least, least[axis]), axis=axis),
            s("GatherElements", x, s("ArgMax", x, axis=axis), axis=axis),
            s("GatherND", x, tuples),
            s("OneHot", _whole(s, x), np.int64(3), np.array([0, 2], s.dtype), axis=axis),
        ]
    )


def scatter(s, r, x, peer):
    axis, options = _axis(s, r, x), _maybe(r, reduction=["add", "mul"])
    first = s("Slice", peer, [0], [1], [axis])
    places = s("ArgMin", _real(s, _whole(s, x)), axis=axis)
    rows = [[-1], [0]] if _least(s, x)[0] > 1 else [[0]]
    return r.choice(
        [
            s("ScatterElements", x, places, s("Neg", first), axis=axis, **options),
            s("ScatterND", x, rows, s("Slice", s("Neg", peer), [0], [len(rows)]), **options),
        ]
    )


def by_the_data(s, r, x, peer):
    flags = s("Greater", x, 0.0) if s.sizes == "any" else "unfit"  # The others are for plans.
    return r.choice(
        [
            s("NonZero", flags),
            s("GatherND", x, s("Transpose", s("NonZero", flags))),
            s("Compress", x, s("Reshape", flags, [-1])),
        ]
    )


def from_the_shape(s, r, x, peer):
    length = s("Gather", s("Shape", x), np.int64(-1))
    places = s(
        "Range",
        np.int64(r.choice([0, 2])),
        s("Add", length, np.int64(r.choice([0, 2]))),
        np.int64(1),
    )
    filled = helper.make_tensor("", helper.np_dtype_to_tensor_dtype(np.dtype(s.dtype)), [1], [2])
    return r.choice(
        [
            s("Add", x, _real(s, places)),
            s("Add", x, s("Slice", s.random(64), [0], _size(s, x, -1))),
            s("Div", x, s("Sqrt", _real(s, length))),
            s("Mul", x, s("ConstantOfShape", s("Shape", x), value=filled)),
            _real(s, s("Size", x)),
            s("Shape", x),
            s("Range", _real(s, length), 0.0, -0.5),
        ]
    )


def product(s, r, x, peer):
    rank, inner = _rank(s, x), s.shape(x)[-1]
    turned = s("Transpose", peer, perm=[*range(rank - 2), rank - 1, rank - 2])
    options = _maybe(r, alpha=[0.5], beta=[0.0, 2.0])
    rows = s("Reshape", x, [-1, inner])
    return r.choice(
        [
            s("MatMul", x, s.random(*r.choice([(inner,), (inner, 3), (1, inner, 5)]))),
            s("MatMul", x, turned),
            s("MatMul", s.random(3, s.shape(x)[max(-2, -rank)]), x),
            s("MatMul", x, s("ReduceMax", turned, [0])),
            s(
                "Gemm",
                rows,
                s.random(4, inner),
                s.random(*r.choice([(4,), (1, 1)])),
                transB=1,
                **options,
            ),
            s("Gemm", rows, rows, transA=1, **options),
            s(
                "Einsum",
                x,
                peer,
                equation=r.choice(["...ij,...kj->...ik", "...i,...i", "a...b,a...c->cb..."]),
            ),
        ]
    )


def attention(s, r, x, peer):
    rank, values = _rank(s, x), r.choice([peer, s.argument(s.shapes_of(x))])
    if r.random() < 0.5:
        sources, inner = (r.choice([x, peer]), peer, peer), s.shape(x)[-1]
        projected = (s("MatMul", each, s.random(inner, 4) / inner) for each in sources)
        x, peer, values = (r.choice([y, s("Add", y, s.random(4))]) for y in projected)
    scores = s("MatMul", x, s("Transpose", peer, perm=[*range(rank - 2), rank - 1, rank - 2]))
    scores = r.choice([scores, s("Div", scores, 7.0)])
    for _ in range(r.randint(0, 2)):
        shapes = [shape[-r.choice([1, 2]) :] for shape in s.shapes_of(scores)[:1]] * s.calls
        seen = s.argument(shapes, make=lambda shape: s.rng.random(shape) < 0.6)
        low = r.choice([-np.inf, -1e4, -3.0])
        scores = r.choice(
            [s("Where", seen, scores, low), s("Add", scores, s("Where", seen, 0.0, low))]
        )
    weights = s("Softmax", scores, axis=-1)
    weights = r.choice([weights, s("Where", s("IsNaN", weights), 0.0, weights)])
    return s("MatMul", weights, values)


def recurrence(s, r, x, peer):
    x = s("Flatten", x, axis=1) if _rank(s, x) != 3 else x
    x = s("Reshape", x, [0, -1, 2]) if _rank(s, x) != 3 else x
    x = r.choice([x, s("Transpose", x, perm=[1, 0, 2])])
    op, size = r.choice(["LSTM", "LSTM", "GRU", "RNN"]), r.choice([2, 3])
    options = _maybe(r, direction=["reverse", "bidirectional"], clip=[None, None, 0.8])
    ways, rows = (
        1 + (options.get("direction") == "bidirectional"),
        {"LSTM": 4, "GRU": 3, "RNN": 1}[op] * size,
    )
    options |= _maybe(
        r,
        **{
            "LSTM": {"input_forget": [0, 0, 1]},
            "GRU": {"linear_before_reset": [1]},
            "RNN": {"activations": [["Relu"] * ways]},
        }[op],
    )
    steps = _least(s, x)[0]
    lengths = s.argument(
        [shape[1:2] for shape in s.shapes_of(x)],
        make=lambda shape: s.rng.integers(1, steps + 1, shape, np.int32),
    )
    start = s.argument([(ways, shape[1], size) for shape in s.shapes_of(x)])
    optional = [
        s.random(ways, 2 * rows),
        lengths,
        start,
        *[start, s.random(ways, 3 * size)] * (op == "LSTM"),
    ]
    weights = s.random(ways, rows, s.shape(x)[2]), s.random(ways, rows, size) / 2
    given = [each if r.random() < 0.5 else "" for each in optional]
    results = s(op, x, *weights, *given, hidden_size=size, outputs=2 + (op == "LSTM"), **options)
    return r.sample(results, 2)


def quantization(s, r, x, peer):
    narrow, channels = r.choice([np.uint8, np.int8]), s.shape(x)[1]
    steps = (np.float32(r.choice([0.25, 0.5])), narrow(3))
    steps = r.choice(
        [steps, steps, (np.full(channels, 0.5, "f4"), np.arange(channels, dtype=narrow))]
    )
    bytes_ = s("QuantizeLinear", x, *steps)
    w = s.rng.integers(0, 9, (3, channels, *[1] * (_rank(s, x) - 3), 2)).astype(narrow)
    matrix, zeros = s.rng.integers(0, 9, (s.shape(x)[-1], 3)).astype(narrow), (narrow(3), narrow(2))
    window = _window(r, _rank(s, x) - 2, list(w.shape[2:]))
    linear = np.float32(0.5), zeros[0], w, np.float32(0.25), zeros[1], np.float32(0.3713), narrow(5)
    return r.choice(
        [
            s("DequantizeLinear", bytes_, *steps),
            s("DynamicQuantizeLinear", r.choice([x, s("Mul", x, 0.0)]), outputs=3),
            s("ConvInteger", bytes_, w, *zeros, **window),
            s("MatMulInteger", bytes_, matrix, *zeros),
            s("QLinearConv", bytes_, *linear, **window),
            s("QLinearMatMul", bytes_, *linear[:2], matrix, *linear[3:]),
        ]
    )


def control(s, r, x, peer):
    tag = f"{s.prefix}inner{len(s.nodes)}"

    def graph(nodes, inputs=()):
        outputs = [helper.make_empty_tensor_value_info(node.output[0]) for node in nodes]
        return helper.make_graph(nodes, tag, inputs, outputs)

    if r.random() < 0.5:
        flag = s("Greater", s("ReduceSum", _real(s, _whole(s, x)), keepdims=0), 0.0)
        flag = r.choice([flag, s("Equal", _size(s, x, 0), [2])])
        ways = [
            graph([helper.make_node(op, [y], [tag + op])]) for op, y in (("Neg", x), ("Abs", peer))
        ]
        return s("If", flag, then_branch=ways[0], else_branch=ways[1])
    types = TensorProto.INT64, TensorProto.BOOL, helper.np_dtype_to_tensor_dtype(np.dtype(s.dtype))
    inputs = [
        helper.make_tensor_value_info(f"{tag}.{i}", each, None if i == 2 else [])
        for i, each in enumerate(types)
    ]
    nodes = [
        helper.make_node("Identity", [inputs[1].name], [f"{tag}.again"]),
        helper.make_node("Add", [inputs[2].name, peer], [f"{tag}.sum"]),
    ]
    count = r.choice([np.int64(3), s("Gather", s("Shape", x), np.int64(0))])
    return s("Loop", count, np.array(True), x, body=graph(nodes, inputs))


STEPS = [
    *[unary, convolution, pool, reshape] * 3,
    *[parametric, binary, comparison, reduction, along_an_axis, resize, cut, product] * 2,
    *(quotient, power, integers, norm, unpool, sample, pad, pad, blocks, gather, scatter),
    *(by_the_data, from_the_shape, attention, recurrence, quantization, control),
]
