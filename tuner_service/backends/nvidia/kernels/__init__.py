"""Generated kernels for sm_80 and later, written as PTX. See docs/nvidia.md."""
