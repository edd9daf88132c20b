"""Candidates for HIP and CUDA, and what Vulkan's share with them."""
