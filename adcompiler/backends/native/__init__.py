"""Scalar IR as source for Numba, and the operations that such source calls."""
