"""`cupyx.scipy.fft`. Its shifts and frequencies are those of `cupy.fft`."""

from . import mirror_functions

mirror_functions(
    "fft",
    """
    fft ifft rfft irfft hfft ihfft fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn dct idct dst
    idst dctn idctn dstn idstn
    """,
)
