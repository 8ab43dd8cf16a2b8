"""CUDA kernels, driven through CuPy. docs/explanation/hardware.md describes them."""
