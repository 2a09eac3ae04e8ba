"""adcompiler's own functions."""

from adcompiler import Buffer, nondifferentiable, stop_gradient

nondifferentiable(stop_gradient, Buffer)
