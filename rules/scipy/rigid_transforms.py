"""`scipy.spatial.transform.RigidTransform`: its compiled back end, by way of the one in Python."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.spatial.transform import _rigid_transform_cy as compiled
from scipy.spatial.transform import _rigid_transform_xp as stacked

from adcompiler import composition_rule, stop_gradient

from ..own import with_value
from .rotations import assigned

_ALIKE = """
    from_rotation from_translation from_exp_coords from_dual_quat as_exp_coords as_dual_quat
    compose_transforms inv apply mean normalize_dual_quaternion
"""


def _following(function: Callable[..., Any], formula: Callable[..., Any]) -> None:
    @composition_rule(function, writes=True)
    def _(*args: Any, **options: Any) -> Any:
        plain = np.asarray(function(*stop_gradient(args), **stop_gradient(options)))
        return with_value(plain, np.reshape(formula(*args, **options), plain.shape))


for _name in _ALIKE.split():
    _following(getattr(compiled, _name), getattr(stacked, _name))
# The library's has short cuts for some powers, which would hide the slope in the exponent.
_following(
    compiled.pow, lambda matrix, n: stacked.from_exp_coords(n * stacked.as_exp_coords(matrix))
)


@composition_rule(compiled.from_matrix)
def _(matrix: Any, normalize: bool = True, copy: bool = True) -> Any:
    return stacked.from_matrix(matrix, normalize, copy)


@composition_rule(compiled.setitem, writes=True)
def _(matrix: Any, indexer: Any, value: Any) -> Any:
    return assigned(matrix, value, indexer)
