"""`scipy.special`, by families of functions."""

from . import (  # noqa: F401
    bessel,
    distribution_functions,
    elliptic,
    error_functions,
    gammas,
    hypergeometric,
    incomplete,
    integrals,
    legendre,
    log_sums,
    logistic,
    waves,
)
