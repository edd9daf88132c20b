"""Kernels that compute a whole layer with a constant filter, with vectors along its channels."""
