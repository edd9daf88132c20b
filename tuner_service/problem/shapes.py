"""The forward size rule along one axis, solved for each of its three sizes."""


def extent(kernel: int, dilation: int) -> int:
    return dilation * (kernel - 1) + 1


def output_size(size: int, kernel: int, stride: int, dilation: int, padding: int) -> int:
    """`padding` is the sum of both sides. Below 1, the output is empty."""
    return (size + padding - extent(kernel, dilation)) // stride + 1


def input_sizes(output: int, kernel: int, stride: int, dilation: int, padding: int) -> range:
    smallest = (output - 1) * stride + extent(kernel, dilation) - padding
    return range(max(smallest, 1), smallest + stride)


def kernel_sizes(size: int, output: int, stride: int, dilation: int, padding: int) -> range:
    widest = size + padding - (output - 1) * stride
    return range(max((widest - stride - 1) // dilation + 2, 1), (widest - 1) // dilation + 2)
