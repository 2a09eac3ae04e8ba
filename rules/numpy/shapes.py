"""Functions that give another view of an array."""

import numpy as np

from adcompiler.runtime.registry import view_rule

view_rule(np.reshape, np.ravel, np.transpose, np.swapaxes, np.broadcast_to)
view_rule(np.ndarray.reshape, np.ndarray.ravel, np.ndarray.transpose, np.ndarray.flatten)
