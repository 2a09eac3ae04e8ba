"""Writes a module that runs without adcompiler, and without the function's own module."""
