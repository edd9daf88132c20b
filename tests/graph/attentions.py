"""Attention as exporters spell it. Each function adds one to a sketch, and gives its result."""

import numpy as np

TOKENS, HEADS, DEPTH = 7, 3, 5
CAUSAL = np.tri(TOKENS, dtype=bool)


def heads(s):
    """q, k transposed, and v, from [batch, token, heads * depth]."""
    flat = (s.input(2, TOKENS, HEADS * DEPTH) for _ in range(3))
    split = (s("Reshape", x, [2, TOKENS, HEADS, DEPTH]) for x in flat)
    orders = [0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]
    return [s("Transpose", x, perm=order) for x, order in zip(split, orders, strict=True)]


def merged(s, weights, v):
    return s("Reshape", s("Transpose", s("MatMul", weights, v), perm=[0, 2, 1, 3]), [2, TOKENS, -1])


def scaled_operands(s):
    q, k, v = heads(s)
    return merged(s, s("Softmax", s("MatMul", s("Mul", q, 0.6), s("Mul", 0.6, k))), v)


def divided_with_padding_mask(s):
    q, k, v = heads(s)
    scores = s("Add", s.input(2, 1, 1, TOKENS), s("Div", s("MatMul", q, k), 2.2))
    return merged(s, s("Softmax", scores), v)


def biased_and_causal(s):
    q, k, v = heads(s)
    scores = s("Add", s("Mul", s("MatMul", q, k), 0.4), s.random(HEADS, TOKENS, TOKENS))
    return merged(s, s("Softmax", s("Where", CAUSAL, scores, -np.inf)), v)


def guarded_against_blind_queries(s):
    q, k, v = heads(s)
    hidden = s("Greater", s.input(2, 1, TOKENS, TOKENS), np.float32([[-9]] + [[0]] * (TOKENS - 1)))
    weights = s("Softmax", s("Where", hidden, -np.inf, s("MatMul", q, k)))
    return merged(s, s("Where", s("IsNaN", weights), 0.0, weights), v)


def one_head_on_itself(s):
    x = s.input(1, 9, DEPTH)
    return s("MatMul", s("Softmax", s("MatMul", x, s("Transpose", x, perm=[0, 2, 1]))), x)


def across_channels_first(s):
    q, k, v = s.input(3, DEPTH, 4), s.input(3, DEPTH, 11), s.input(3, 6, 11)
    weights = s("Softmax", s("MatMul", s("Transpose", q, perm=[0, 2, 1]), k))
    return s("MatMul", weights, s("Transpose", v, perm=[0, 2, 1]))


def projected(s, tokens=TOKENS, heads=HEADS, depth=DEPTH, cross=False):
    """With its projections. The keys have no bias."""
    x = s.input(2, tokens, 12)
    other = s.input(2, tokens + 2, 12) if cross else x

    def project(source, width, order, bias=True):
        y = s("MatMul", source, s.random(12, heads * width) / 4)
        y = s("Add", y, s.random(heads * width)) if bias else y
        return s("Transpose", s("Reshape", y, [0, 0, heads, width]), perm=order)

    q, k = project(x, depth, [0, 2, 1, 3]), project(other, depth, [0, 2, 3, 1], bias=False)
    weights = s("Softmax", s("Mul", s("MatMul", q, k), 0.2))
    y = s("MatMul", weights, project(other, depth, [0, 2, 1, 3]))
    return s("Transpose", y, perm=[0, 2, 1, 3])


SPELLINGS = [
    scaled_operands,
    divided_with_padding_mask,
    biased_and_causal,
    guarded_against_blind_queries,
    one_head_on_itself,
    across_channels_first,
]
