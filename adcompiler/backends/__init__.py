"""From IR to source: Python on NumPy, and scalar kernels for Numba."""
