"""`scipy.stats.multivariate_normal`, frozen.

SciPy's own code goes through eigenvectors, which for a covariance such as `s * I` takes a limit.
"""

from typing import Any

import scipy.stats as st

from adcompiler import composition_rule


@composition_rule(type(st.multivariate_normal()).logpdf)
def _(self: Any, x: Any) -> Any:
    return st.multivariate_normal.logpdf(x, self.mean, self.cov_object)
