"""Prints elementwise chains as CUDA C, and the rest of a program as calls of CuPy."""
