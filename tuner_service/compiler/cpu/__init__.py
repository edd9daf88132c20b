"""The CPU back end: tile sizes for IREE's pipelines, and rewrites into register-tiled kernels."""
