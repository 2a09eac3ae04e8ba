import cupy as _cupy

from cupyx import scipy


def scatter_add(a, slices, value):
    _cupy.add.at(a, slices, value)
