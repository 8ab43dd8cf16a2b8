"""CUDA kernels, driven through CuPy. docs/architecture.md describes them."""
