"""General tools that know nothing of X-rays: Numba, vectors, threads, buffers, and text and model files."""
