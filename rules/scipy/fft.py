"""`scipy.fft`. The tape makes the writes that `overwrite_x` permits, and no rule here does.

The parameters after it differ between SciPy and CuPy, and are passed on as they were given.
"""

from typing import Any

import numpy as np
import scipy.fft

from adcompiler import composition_rule, pullback_rule

from ..helpers import pattern_rule, scipy_namespace
from ..numpy.fourier import (
    SWAPPED,
    fftn_adjoint,
    irfft_adjoint,
    irfftn_adjoint,
    resized,
    rfft_adjoint,
    rfftn_adjoint,
)
from ..patterns import along_last
from . import cosines  # noqa: F401


def _along_one_axis(name: str, adjoint: Any) -> None:
    """`adjoint` takes the library, the cotangent, the shape of `x`, `n`, `axis` and `norm`."""
    pattern_rule(getattr(scipy.fft, name))(along_last)

    @pullback_rule(getattr(scipy.fft, name))
    def _(
        x: Any,
        n: Any = None,
        axis: int = -1,
        norm: Any = None,
        overwrite_x: bool = False,
        *rest: Any,
        **options: Any,
    ) -> Any:
        library = scipy_namespace(x).fft
        y = getattr(library, name)(x, n, axis, norm, False, *rest, **options)
        return y, lambda dy: (adjoint(library, dy, np.shape(x), n, axis, norm),)


def _fft_adjoint(library: Any, dy: Any, shape: Any, n: Any, axis: int, norm: Any) -> Any:
    return resized(library.ifft(dy, None, axis, SWAPPED[norm]), shape)


def _ifft_adjoint(library: Any, dy: Any, shape: Any, n: Any, axis: int, norm: Any) -> Any:
    return resized(library.fft(dy, None, axis, SWAPPED[norm]), shape)


def _irfft_adjoint(library: Any, dy: Any, shape: Any, n: Any, axis: int, norm: Any) -> Any:
    return irfft_adjoint(library, dy, shape, axis, norm)


def _hfft_adjoint(library: Any, dy: Any, shape: Any, n: Any, axis: int, norm: Any) -> Any:
    return np.conj(irfft_adjoint(library, dy, shape, axis, SWAPPED[norm]))


def _ihfft_adjoint(library: Any, dy: Any, shape: Any, n: Any, axis: int, norm: Any) -> Any:
    return rfft_adjoint(library, np.conj(dy), shape, n, axis, SWAPPED[norm])


_along_one_axis("fft", _fft_adjoint)
_along_one_axis("ifft", _ifft_adjoint)
_along_one_axis("rfft", rfft_adjoint)
_along_one_axis("irfft", _irfft_adjoint)
_along_one_axis("hfft", _hfft_adjoint)
_along_one_axis("ihfft", _ihfft_adjoint)


def _over_several_axes(name: str, default: Any, adjoint: Any, inverse: str = "") -> None:
    """`adjoint` takes the function that is named `inverse`, or else the library."""

    @pullback_rule(getattr(scipy.fft, name))
    def _(
        x: Any,
        s: Any = None,
        axes: Any = default,
        norm: Any = None,
        overwrite_x: bool = False,
        *rest: Any,
        **options: Any,
    ) -> Any:
        library = scipy_namespace(x).fft
        y = getattr(library, name)(x, s, axes, norm, False, *rest, **options)
        by = getattr(library, inverse) if inverse else library
        return y, lambda dy: (adjoint(by, dy, np.shape(x), s, axes, norm),)


for _suffix, _default in (("2", (-2, -1)), ("n", None)):
    _over_several_axes(f"fft{_suffix}", _default, fftn_adjoint, "ifftn")
    _over_several_axes(f"ifft{_suffix}", _default, fftn_adjoint, "fftn")
    _over_several_axes(f"rfft{_suffix}", _default, rfftn_adjoint)
    _over_several_axes(f"irfft{_suffix}", _default, irfftn_adjoint)


@composition_rule(scipy.fft.fftshift)
def _(x: Any, axes: Any = None) -> Any:
    return np.fft.fftshift(x, axes)


@composition_rule(scipy.fft.ifftshift)
def _(x: Any, axes: Any = None) -> Any:
    return np.fft.ifftshift(x, axes)
