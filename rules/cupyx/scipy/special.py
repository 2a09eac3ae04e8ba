"""`cupyx.scipy.special`."""

from . import mirror_functions

mirror_functions(
    "special",
    """
    beta betaln digamma entr erf erfc erfcinv erfcx erfinv expit expm1 exprel gamma gammaln
    gammasgn i0 i0e i1 i1e j0 j1 k0 k1 kl_div log1p log_expit log_ndtr log_softmax loggamma logit
    logsumexp ndtr ndtri polygamma rel_entr softmax xlog1py xlogy
    """,
)
