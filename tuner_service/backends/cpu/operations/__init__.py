"""Kernels for the ops between a model's layers, where IREE's own code is slow."""

from .attention import Attention
from .moves import Part, Transpose
from .product import Product
from .recurrence import Recurrence
from .reductions import ColumnSoftmax, GroupNorm, LayerNorm, Softmax, Sum
from .windows import Pool, Resample

FAMILIES = (
    Attention,
    GroupNorm,
    LayerNorm,
    Part,
    Pool,
    Product,
    Recurrence,
    Resample,
    Softmax,
    ColumnSoftmax,
    Sum,
    Transpose,
)
